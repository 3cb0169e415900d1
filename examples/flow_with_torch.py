"""Train the paper's flow on deformed digits with a plain torch optimiser, and save a traversal."""

import sys

import torch
from torchvision.utils import save_image

from ivae_da import Policy, load_data, nn

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1500
torch.manual_seed(0)
data = load_data("sample")
digits, labels = data.items(data.train), data.y[data.train]  # the labels only choose which digits the picture shows
policy = Policy("deform=0.018,thickness=normal(0;0.25)")
flow = nn.PaperFlow(nn.multiscale_bijection(data.shape), data.shape, policy)

optimiser = torch.optim.Adam(flow.parameters(), lr=3e-3)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
for step in range(steps):
    x = digits[torch.randint(len(digits), (32,))]
    parameters = policy.draw(4 * len(x))
    views = policy.apply(x.repeat_interleave(4, 0), parameters)  # four views of each digit
    loss = sum(flow.loss(x, views, parameters).values())  # -log p(view | x), exactly
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    schedule.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.1f}")

with torch.no_grad():  # the mean 3, with a row for each of its principal components and a column for each step
    z = flow.encode(digits[labels == 3])
    _, spreads, components = torch.linalg.svd((z - z.mean(0)) / len(z) ** 0.5, full_matrices=False)
    directions = (spreads[:, None] * components)[:8]
    grid = z.mean(0) + torch.linspace(-2, 2, 9)[:, None] * directions[:, None]
    save_image(flow.decode(grid).flatten(0, 1), "flow-traversal.png", nrow=9)
