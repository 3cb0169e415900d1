"""The fitted part of the features model: a linear map from a frozen backbone's features to latents, on tensors alone.

Shapes: N images of C channels, D features for each image, and K directions of content.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Head(nn.Module):
    """The steps before and after a backbone: from images to its input, and from its features to raw latents.

    The raw latents are the content, followed by the latents of what varies between the items of one identity.

    Arguments:
        channels: C.
        latents: How many of the K directions of content are given out. All K count towards the content's length.
        splits_channels: Whether each channel goes through the backbone alone, as a grey image.

    Attributes:
        gains: The factor (C, 1, 1) by which each channel is brightened, if the channels are split.
        mean: The mean (D,) of the training items' features.
        matrix: The map (D, K) from centred features to the content.
        inner: The map (D, within) from centred features to the latents of what varies within an identity.
        noise: The covariance of all the model's raw latents between the views of a held-out item.
    """

    gains: Tensor
    mean: Tensor
    matrix: Tensor
    inner: Tensor
    noise: Tensor

    def __init__(self, channels: int, latents: int, splits_channels: bool) -> None:
        super().__init__()
        self.latents = latents
        self.splits_channels = splits_channels
        self.register_buffer("gains", torch.ones(channels, 1, 1))
        for name in ("mean", "matrix", "inner", "noise"):
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Take the buffers' shapes from the stored ones. Only the backbone knows D, and a run opens without it."""
        for name in self._buffers:
            setattr(self, name, torch.empty_like(state[prefix + name]))
        super()._load_from_state_dict(state, prefix, *rest)

    def backbone_input(self, images: Tensor) -> Tensor:
        """Return the images (N, C, H, W) as they are, or their brightened channels as grey images (N * C, 1, H, W)."""
        if not self.splits_channels:
            return images
        return (images * self.gains).clamp(0, 1).flatten(0, 1)[:, None]

    def features(self, images: Tensor, backbone: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the features (N, D) of images (N, C, H, W). Those of split channels are joined into one row."""
        features = backbone(self.backbone_input(images)).flatten(1)
        if not self.splits_channels:
            return features
        channels = len(self.gains)
        return features.unflatten(0, (-1, channels)).flatten(1) / channels**0.5  # so that a row keeps its unit length

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, D) to raw latents (N, latents + within). Every item's content gets the length sqrt(K)."""
        centred = features - self.mean
        content = functional.normalize(centred @ self.matrix) * math.sqrt(self.matrix.shape[1])
        return torch.cat([content[:, : self.latents], centred @ self.inner], 1)

    def content_lengths(self, features: Tensor) -> Tensor:
        """Return the length (N,) that the content of features (N, D) has before `forward` makes all lengths equal."""
        return ((features - self.mean) @ self.matrix).norm(dim=1)


class FeatureEncoder(nn.Module):
    """A differentiable map from images (N, C, H, W) in [0, 1] to the n learned latents, in the delivered axes.

    It needs only torch, and uses no cache. The measurements are left out, since they have no gradient.

    Arguments:
        centre: The origin (n,) of the delivered axes.
        matrix: The map (n, n) from the head's centred latents to the delivered ones.
    """

    centre: Tensor
    matrix: Tensor

    def __init__(self, backbone: nn.Module, head: Head, centre: Tensor, matrix: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.register_buffer("centre", centre)
        self.register_buffer("matrix", matrix)

    def train(self, mode: bool = True) -> "FeatureEncoder":
        """Stay in evaluation mode whatever is asked, since the backbone is frozen."""
        return super().train(False)

    def forward(self, items: Tensor) -> Tensor:
        """Map images (N, C, H, W) to latents (N, n)."""
        raw = self.head(self.head.features(items, self.backbone))
        return (raw - self.centre) @ self.matrix
