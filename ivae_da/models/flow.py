"""The volume-preserving flow, whose likelihood is exact."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.distributions import Transform, constraints

from ivae_da.augment import Policy
from ivae_da.models.base import Model
from ivae_da.models.couplings import Bijection, Chain, Downsample, Flatten, GINCoupling, Shuffle
from ivae_da.models.layers import Network, mlp, zero_last_layer
from ivae_da.models.noise import Noise
from ivae_da.models.prior import Prior

VECTOR_COUPLINGS = 6
GIN_STAGES = ((4, 16), (4, 32))  # convolutional couplings and their width, after each downsampling
GIN_DENSE_COUPLINGS = 2


class Flow(Model):
    """z = g(a + noise), where g has determinant 1 or -1, so that log p(a | x) = log p(z | x).

    The first `prior.size` latents depend on the condition. Any others follow `rest` about `rest_centre`.
    """

    rest_centre: Tensor

    def __init__(
        self,
        bijection: Bijection,
        prior: Prior,
        rest: Noise | None,
        rest_centre: Tensor,
        shape: tuple[int, ...],
        code: int,
        noise: float,
    ) -> None:
        super().__init__()
        self.bijection, self.prior, self.rest, self.noise = bijection, prior, rest, noise
        self.register_buffer("rest_centre", rest_centre)
        self.latents, self.code, self.noise_shape = torch.Size(shape).numel(), code, shape

    def forward(self, condition: Tensor, views: Tensor, noise: Tensor) -> dict[str, Tensor]:
        z = self.encode(torch.add(views, noise, alpha=self.noise).flatten(0, 1))
        conditioned, rest = z.split([self.prior.size, self.latents - self.prior.size], 1)
        terms = {"prior": -self.prior.log_prob_of_views(condition, conditioned.unflatten(0, views.shape[:2])).mean()}
        if self.rest is not None:
            terms["residual"] = -self.rest(self.rest_centre).log_prob(rest).mean()
        return terms

    def encode(self, items: Tensor) -> Tensor:
        return self.bijection(items)

    def decode(self, z: Tensor) -> Tensor:
        return self.bijection.inverse(z)

    def transform(self) -> Transform:
        """f, from latents to data, as a transform that torch's and Pyro's distributions accept."""
        return _AsTransform(self)

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """The widest latent beyond the code, or without any the median on images; at least the added noise."""
        spreads = self.encode(items).std(0)
        floor = spreads[self.code :].max() if self.code < self.latents else spreads.median() * (items.ndim > 2)
        return floor.clamp_min(self.noise).expand(self.latents)


def encode_fixed_views(bijection: Bijection, policy: Policy, count: int, noise: float, items: Tensor) -> Tensor:
    """The latents (B, count, n) of the same seeded views of each item: a differentiable function of it."""
    generator = torch.Generator().manual_seed(0)
    drawn = policy.draw(count, generator)
    spread = (noise**2 + drawn.pop("noise", torch.zeros(count)) ** 2).sqrt().view(count, *[1] * (items.ndim - 1))
    added = (spread * torch.randn(count, *items.shape[1:], generator=generator)).to(items)
    parameters = {name: values.to(items).repeat(len(items)) for name, values in drawn.items()}
    views = policy.apply(items.repeat_interleave(count, 0), parameters).unflatten(0, (-1, count))
    return bijection((views + added).flatten(0, 1)).unflatten(0, (-1, count))


class _AsTransform(Transform):
    bijective = True
    domain = constraints.real_vector

    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow
        self.codomain = constraints.independent(constraints.real, len(flow.noise_shape))

    def _call(self, z: Tensor) -> Tensor:
        return self.flow.decode(z.reshape(-1, z.shape[-1])).view(self.forward_shape(z.shape))

    def _inverse(self, a: Tensor) -> Tensor:
        return self.flow.encode(a.reshape(-1, *self.flow.noise_shape)).view(self.inverse_shape(a.shape))

    def log_abs_det_jacobian(self, z: Tensor, a: Tensor) -> Tensor:
        return z.new_zeros(z.shape[:-1])

    def forward_shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size([*shape[:-1], *self.flow.noise_shape])

    def inverse_shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size([*shape[: -len(self.flow.noise_shape)], self.flow.latents])


def _dense_subnet(inputs: int, outputs: int, width: int, depth: int) -> nn.Module:
    return mlp(inputs, width, depth, outputs)


def conv_subnet(inputs: int, outputs: int, width: int) -> nn.Module:
    sizes = ((inputs, width), (width, width), (width, outputs))
    first, middle, last = (nn.Conv2d(before, after, 3, padding=1) for before, after in sizes)
    return nn.Sequential(first, nn.ReLU(), middle, nn.ReLU(), last)


def _couplings(count: int, size: int, subnet: partial[nn.Module], amp: bool) -> list[Bijection]:
    head, tail = size // 2, size - size // 2
    layers: list[Bijection] = []
    for _ in range(count):
        first, second = (Network(zero_last_layer(subnet(a, 2 * b)), amp) for a, b in ((head, tail), (tail, head)))
        layers += [GINCoupling(head, first, second), Shuffle(size)]
    return layers


def vector_bijection(size: int, width: int, depth: int, amp: bool = False) -> Bijection:
    return Chain(*_couplings(VECTOR_COUPLINGS, size, partial(_dense_subnet, width=width, depth=depth), amp))


def gin_bijection(shape: tuple[int, ...], width: int, depth: int, amp: bool = False) -> Bijection:
    """GIN's EMNIST architecture. Both sides must be multiples of 4."""
    layers: list[Bijection] = []
    for count, conv_width in GIN_STAGES:
        shape = (shape[0] * 4, shape[1] // 2, shape[2] // 2)
        layers += [Downsample(), *_couplings(count, shape[0], partial(conv_subnet, width=conv_width), amp)]
    dense = partial(_dense_subnet, width=width, depth=depth)
    return Chain(*layers, Flatten(shape), *_couplings(GIN_DENSE_COUPLINGS, torch.Size(shape).numel(), dense, amp))
