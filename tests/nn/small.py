"""A small model of every class in `ivae_da.nn`, built from tensors alone."""

from typing import Any, NamedTuple

import torch

from ivae_da import Policy, nn
from tests.helpers import randomise, strokes

SHAPE = (1, 8, 8)
IMAGES = torch.from_numpy(strokes(64, 8, 8)["x"])[:, None] / 255


class Case(NamedTuple):
    """A model, the policy that makes its views, and its training items with their conditions."""

    module: Any
    policy: Policy
    items: torch.Tensor = IMAGES
    labels: torch.Tensor | None = None
    takes_parameters: bool = False

    def batch(self, points, views=1):
        """Return the arguments of `loss`, `model` and `guide` for the first `points` items."""
        items = self.items[:points]
        parameters = self.policy.draw(points * views)
        drawn = self.policy.apply(items.repeat_interleave(views, 0), parameters)
        x = items if self.labels is None else self.labels[:points]
        return (x, drawn, parameters) if self.takes_parameters else (x, drawn)


def encoder(outputs):
    return nn.dense_encoder(SHAPE, outputs, width=8, depth=1)


def decoder(latents):
    return nn.dense_decoder(latents, IMAGES.mean(0), width=8, depth=1)


def ivae(family=None):
    prior = nn.NetworkPrior(family or nn.Gaussian(), 3, encoder(6))
    return Case(nn.IVAE(encoder(6), decoder(3), prior, nn.Likelihood("laplace", 0.2)), Policy("paper"))


def ivae_of_labelled_vectors(family=None):
    """It has a full covariance, a learned basis, and a learned scale of the noise for each value."""
    prior = nn.NetworkPrior(family or nn.Gaussian(), 3, nn.LabelTable(2, 6), learn_basis=True)
    module = nn.IVAE(nn.mlp(4, 8, 1, 6 + 9), nn.mlp(3, 8, 1, 4), prior, nn.Likelihood(scale=0.5, learned=4))
    return Case(module, Policy("noise=0.1"), torch.randn(64, 4), torch.arange(64) % 2)


def beta_vae():
    return Case(nn.IVAE(encoder(6), decoder(3), nn.StandardPrior(3), nn.Likelihood(), beta=4.0), Policy("none"))


def beta_tcvae():
    return Case(nn.BetaTCVAE(encoder(6), decoder(3), 3, nn.Likelihood()), Policy("none"))


def flow_with_residual():
    bijection = nn.Bottleneck(encoder(3), decoder(3), IMAGES.mean(0), 3)
    prior, residual = nn.NetworkPrior(nn.Gaussian(), 3, encoder(6)), nn.Likelihood(learned=1)
    return Case(nn.Flow(bijection, SHAPE, prior, 0.01, residual, bijection.residual_centre()), Policy("paper"))


def flow_of_vectors():
    prior = nn.NetworkPrior(nn.Laplace(), 4, nn.LabelTable(2, 8), learn_basis=True)
    module = nn.Flow(nn.vector_bijection(4, width=8), (4,), prior)
    return Case(module, Policy("none"), torch.randn(64, 4), torch.arange(64) % 2)


def paper_flow():
    policy = Policy("deform=0.02,thickness=0.2")
    return Case(nn.PaperFlow(nn.multiscale_bijection(SHAPE, width=8), SHAPE, policy), policy, takes_parameters=True)


def warping(module_class, policy, space):
    posed = nn.PosedEncoder(space, encoder(4), SHAPE, width=8, examples=IMAGES)
    return Case(module_class(posed, decoder(2), nn.Likelihood(scale=0.2), policy, 2), policy, takes_parameters=True)


def equivariant():
    policy = Policy("affine")
    return warping(nn.EquivariantVAE, policy, nn.Pose(policy, SHAPE))


def equivariant_at_any_angle():
    policy = Policy("rotate=180,translate=0.1,hflip=0.5")
    return warping(nn.EquivariantVAE, policy, nn.Pose(policy, SHAPE, compass=True))


def shape():
    policy = Policy("translate=0.1,elastic=0.08")
    return warping(nn.ShapeVAE, policy, nn.PoseAndShape(policy, SHAPE, deformations=4))


VAES = [ivae, ivae_of_labelled_vectors, beta_vae, beta_tcvae, equivariant, equivariant_at_any_angle, shape]
FLOWS = [flow_with_residual, flow_of_vectors, paper_flow]


def randomised(case):
    """Return the case with weights that are no longer zero anywhere."""
    randomise(case.module, 0.05)
    return case
