"""What the training loop and every tool downstream need from a model."""

from torch import Tensor, nn

from ivae_da.models.prior import Prior


class Model(nn.Module):
    """A generative model of the views a of a data point x.

    Attributes:
        latents: How many values `encode` returns.
        code: How many of them, from the first, the fitted axes may mix.
        noise_shape: The standard normal draws that one view consumes.
    """

    prior: Prior
    latents: int
    code: int
    noise_shape: tuple[int, ...]

    def forward(self, condition: Tensor, views: Tensor, noise: Tensor) -> dict[str, Tensor]:
        """The named terms of the loss, in nats a view. Their sum bounds or equals -log p(a | x).

        The caller draws the noise, so a batch gives the same gradient however it is shared out.

        Arguments:
            condition: B data points or labels.
            views: Shaped (B, K, ...).
            noise: Shaped (B, K, *noise_shape).
        """
        raise NotImplementedError

    def encode(self, items: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """The spread that each latent would show if it carried nothing, with the code times `matrix`."""
        raise NotImplementedError
