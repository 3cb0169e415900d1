"""The scaling of vectors, fitted once and stored with the weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Scaling(nn.Module):
    """An affine map that normalises vectors and is undone on decoding. It leaves images alone."""

    mean: Tensor
    matrix: Tensor
    undo_matrix: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        size = shape[0] if len(shape) == 1 else 0
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("matrix", torch.eye(size))
        self.register_buffer("undo_matrix", torch.eye(size))

    def fit(self, vectors: Tensor, method: str, latents: int) -> None:
        if method == "none":
            return
        vectors = vectors.double()
        std = vectors.std(0, correction=0)
        std = torch.where(std > 1e-6 * vectors.abs().amax(0), std, 1.0)
        matrix = torch.diag(1 / std)
        if method == "whiten":
            values, directions = torch.linalg.eigh(torch.atleast_2d((vectors / std).T.cov(correction=0)))
            values, directions = values.flip(0), directions.flip(1)
            # Directions beyond the latents hold mostly noise, which whitening would blow up.
            least = values[:latents][-1].clamp_min(1e-6)
            matrix = matrix @ directions / values.clamp_min(least).sqrt()
        self.mean.copy_(vectors.mean(0))
        self.matrix.copy_(matrix)
        self.undo_matrix.copy_(matrix.inverse())

    def forward(self, items: Tensor) -> Tensor:
        return (items - self.mean) @ self.matrix if len(self.mean) else items

    def standardised(self, items: Tensor) -> Tensor:
        """Scaled items back in the data's own columns, but free of their units, up to an offset."""
        return items @ functional.normalize(self.undo_matrix, dim=0, eps=1e-30) if len(self.mean) else items

    def undo(self, items: Tensor) -> Tensor:
        return items @ self.undo_matrix + self.mean if len(self.mean) else items
