"""The method on tensors alone: priors, networks, flows, and the models that are made of them.

Nothing here knows of data sets, settings or run folders. `ivae_da.fit` trains these very classes.

Every model has the same calls, where `x` holds B conditions and `views` K views of each, (B K, ...), with the views of
one condition next to each other:

- `loss(x, views)` gives the named terms of the loss. Training minimises their sum.
- `model(x, views)` and `guide(x, views)` are the same model for Pyro.
- `encode(items)` and `decode(z)` go between items and latents.

The paper's flow and the models that warp also take the views' `parameters`, as a third argument of the first three.

`FlowDecoder` stands apart. It learns to draw the images for latents that some other model has fixed.
"""

from ivae_da.augment.pose import Pose, PoseAndShape
from ivae_da.nn.autoencoders import conv_decoder, conv_encoder, dense_decoder, dense_encoder
from ivae_da.nn.bottleneck import Bottleneck
from ivae_da.nn.couplings import Bijection, Chain, GINCoupling, gin_bijection, vector_bijection
from ivae_da.nn.distributions import Likelihood
from ivae_da.nn.equivariant import EquivariantVAE
from ivae_da.nn.families import Family, Gaussian, GaussianMean, GaussianVariance, Laplace
from ivae_da.nn.flow import Flow, PaperFlow
from ivae_da.nn.flow_decoder import FlowDecoder
from ivae_da.nn.ivae import IVAE, BetaTCVAE
from ivae_da.nn.multiscale import multiscale_bijection
from ivae_da.nn.networks import mlp
from ivae_da.nn.posed import PosedEncoder
from ivae_da.nn.priors import LabelTable, NetworkPrior, Prior, StandardPrior
from ivae_da.nn.shape import ShapeVAE

__all__ = [
    "IVAE",
    "BetaTCVAE",
    "Bijection",
    "Bottleneck",
    "Chain",
    "EquivariantVAE",
    "Family",
    "Flow",
    "FlowDecoder",
    "GINCoupling",
    "Gaussian",
    "GaussianMean",
    "GaussianVariance",
    "LabelTable",
    "Laplace",
    "Likelihood",
    "NetworkPrior",
    "PaperFlow",
    "Pose",
    "PoseAndShape",
    "PosedEncoder",
    "Prior",
    "ShapeVAE",
    "StandardPrior",
    "conv_decoder",
    "conv_encoder",
    "dense_decoder",
    "dense_encoder",
    "gin_bijection",
    "mlp",
    "multiscale_bijection",
    "vector_bijection",
]
