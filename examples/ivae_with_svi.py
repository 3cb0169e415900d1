"""Train an iVAE on augmented digits with Pyro's SVI, check the rank of lambda's Jacobian, and save a traversal."""

import sys

import pyro
import torch
from torchvision.utils import save_image

from ivae_da import Policy, identify, load_data, nn

steps, latents = int(sys.argv[1]) if len(sys.argv) > 1 else 3000, 10
pyro.set_rng_seed(0)
data = load_data("sample")
digits, held_out = data.items(data.train), data.items(data.test)  # floats (N, 1, 28, 28)
policy = Policy("rotate=15,translate=0.05,zoom=0.1")

encoder = nn.dense_encoder(data.shape, 2 * latents)
decoder = nn.dense_decoder(latents, digits.mean(0))
prior = nn.NetworkPrior(nn.Gaussian(), latents, nn.dense_encoder(data.shape, 2 * latents))  # p(z | clean digit)
ivae = nn.IVAE(encoder, decoder, prior, nn.Likelihood("laplace", scale=0.15))

svi = pyro.infer.SVI(ivae.model, ivae.guide, pyro.optim.Adam({"lr": 1e-3}), pyro.infer.Trace_ELBO())
for step in range(steps):
    x = digits[torch.randint(len(digits), (128,))]
    loss = svi.step(x, policy(x)) / len(x)
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.1f}")

rank = identify.jacobian_rank(prior.natural_parameters, held_out[:8])  # the theorem's condition (iii)
print(f"The Jacobian of lambda has rank {rank.numerical} of {rank.needed}")

with torch.no_grad():  # one digit, with a row for each principal axis and a column for each step along it
    z = ivae.encode(digits)
    axes = torch.from_numpy(identify.principal_axes(z, ivae.decode))
    directions = (z @ axes).std(0)[:, None] * axes.inverse()
    grid = ivae.encode(held_out[:1]) + torch.linspace(-2, 2, 9)[:, None] * directions[:, None]
    save_image(ivae.decode(grid).flatten(0, 1), "ivae-traversal.png", nrow=9)
