"""The scores of one model, on held-out items. Which of them apply depends on the data."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from ivae_da.checks.summary import TOP
from ivae_da.comparison.coders import Coder
from ivae_da.comparison.judge import trained_judge
from ivae_da.data import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.identify import disentanglement
from ivae_da.identify.factors import STYLE, image_factors, match_factors, mean_correlation
from ivae_da.models.defaults import picture_kind

MAX_ITEMS = 10_000
MIN_ITEMS = 100  # for the scores against true factors
MIN_MEMBERS = 3

Scores = dict[str, float]


class Scorer:
    """`scored` is other data to score on, all of whose rows count as held out. The judge is kept in `folder`."""

    def __init__(self, data: Dataset, folder: Path, scored: Dataset | None = None) -> None:
        self.training, self.folder, self.data = data, folder, data if scored is None else scored
        most = max(2000, row_budget(data.shape, MAX_ITEMS))
        self.rows = self.data.pick("test" if scored is None else "all", most)
        self.items = self.data.items(self.rows)
        self.labels = None if self.data.y is None else self.data.y[self.rows]
        self.pca_errors: dict[int, float] = {}

    @torch.no_grad()
    def __call__(self, coder: Coder) -> Scores:
        z = coder.latents(self.items)
        if coder.count not in self.pca_errors:
            pca = Coder.pca(self.training, coder.count)
            self.pca_errors[coder.count] = self._error(pca, pca.latents(self.items))
        scores = {"error over PCA's": self._error(coder, z) / max(self.pca_errors[coder.count], 1e-30)}
        if (
            self.labels is not None
            and self.labels.min() >= 0
            and self.data.is_images
            and picture_kind(self.training) == "strokes"
        ):
            scores |= self._of_strokes(coder, z, self.labels)
        if self.data.z is not None and len(self.rows) >= MIN_ITEMS:
            seen = z if self.data.a is None else coder.latents(as_float(self.data.a[self.rows, 0]))
            scores |= self._against_truth(seen[:, : coder.count], self.data.z[self.rows, 0])
        return scores

    @cached_property
    def judge(self) -> nn.Module | None:
        if self.training.y is None or self.training.classes != self.data.classes:
            return None
        with torch.enable_grad():
            return trained_judge(self.training.labelled(), self.training.y, self.folder)

    def _error(self, coder: Coder, z: Tensor) -> float:
        z = z[:2000].clone()
        z[:, coder.count :] = z[:, coder.count :].mean(0)
        return float((coder.items(z) - self.items[:2000]).square().mean())

    def _of_strokes(self, coder: Coder, z: Tensor, labels: Tensor) -> Scores:
        """Named factors, and three scores of the traversals' ends."""
        factors = {name: values for name, values in image_factors(self.items).items() if name in STYLE}
        scores = {"named factors": mean_correlation(match_factors(z[:, :TOP], factors, labels))}
        classes = (labels.bincount() >= MIN_MEMBERS).nonzero()[:, 0]
        if not len(classes):
            return scores
        means, stds = (
            torch.stack([take(z[labels == label], 0) for label in classes]) for take in (torch.mean, torch.std)
        )
        steps = torch.eye(z.shape[1])[:TOP, None] * stds
        low, high = (coder.items((means + reach * steps).flatten(0, 1)) for reach in (-2, 2))
        ends = torch.cat([low, high])
        if self.judge is not None:
            scores["legible"] = float((self.judge(ends).argmax(1) == classes.repeat(2 * len(steps))).float().mean())
        scores["crisp"] = crispness(ends) / crispness(self.items)
        return scores | {"moves": float((high - low).abs().mean() / self.items.mean())}

    def _against_truth(self, z: Tensor, truth: Tensor) -> Scores:
        scores = {disentanglement.TITLES[key]: value for key, value in disentanglement.all_scores(z, truth).items()}
        named = dict(zip(self.data.z_names or [], truth.T))
        if set(STYLE) <= named.keys():
            matches = match_factors(z[:, :TOP], {name: named[name] for name in STYLE}, self.labels)
            return {"Morpho factors": mean_correlation(matches), **scores}
        return scores


def crispness(images: Tensor) -> float:
    """1 for pure black and white, and less the more grey there is."""
    return float(images.square().sum() / images.sum().clamp_min(1e-9))
