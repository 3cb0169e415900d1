"""The scores of one model, ours or any other, on held-out items. Which of them apply depends on the data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import chunk_rows, row_budget
from ivae_da.files import write_bytes
from ivae_da.identify import disentanglement
from ivae_da.identify.agreement import accuracy
from ivae_da.identify.clustering import find_kinds
from ivae_da.identify.factors import STYLE, image_factors, match_factors, mean_correlation
from ivae_da.identify.geometry import principal_axes
from ivae_da.identify.pca import SCORED, baseline_pca, squared_errors
from ivae_da.machine import seeded
from ivae_da.models.base import ROWS
from ivae_da.models.latents import TOP
from ivae_da.models.recipes import suggest
from ivae_da.run import Run
from ivae_da.store import training_hashes

MAX_ITEMS, CLUSTERED = 10_000, 5000
MIN_ITEMS = 100  # for the scores against true factors
MIN_MEMBERS = 3

Scores = dict[str, float]
JUDGE_STEPS = 1500


@dataclass
class Coder:
    """`encode` gives the latents of float items, most significant first. The first `count` are the model's code."""

    encode: Callable[[Tensor], Any]
    decode: Callable[[Tensor], Any] | None
    count: int

    def latents(self, items: Tensor) -> Tensor:
        return torch.as_tensor(self.encode(items))

    def items(self, latents: Tensor) -> Tensor:
        assert self.decode is not None
        decoded = torch.as_tensor(self.decode(latents))
        return decoded.clamp(0, 1) if decoded.ndim == 4 else decoded

    @staticmethod
    def of(run: Run) -> "Coder":
        return Coder(run.model.embed, run.decode if "decoder" in run.model.parts else None, run.settings["latents"])

    @staticmethod
    def pca(data: Dataset, count: int) -> "Coder":
        pca = baseline_pca(data, count)
        return Coder(pca.encode, lambda z: pca.decode(z).view(-1, *data.shape), len(pca.stds))

    def with_our_axes(self, data: Dataset, blur: float, rows: int = ROWS) -> "Coder":
        """In principal axes among the `count` widest latents, fitted as ours are. The rest stay at their mean."""
        z = self.latents(training_items(data)[:rows])
        draw = self.decode
        assert draw is not None
        top, mean = z.std(0).argsort(descending=True)[: self.count], z.mean(0)

        def decode(code: Tensor) -> Any:
            return draw(mean.repeat(len(code), 1).index_copy(1, top, code))

        matrix = torch.from_numpy(principal_axes(z[:, top], decode, blur))
        return Coder(
            lambda x: self.latents(x)[:, top] @ matrix, lambda code: decode(code @ matrix.inverse()), self.count
        )


def training_items(data: Dataset) -> Tensor:
    return data.items(data.pick("train", row_budget(data.shape, ROWS)))


class Scorer:
    """`scored` is other data to score on, but for the training items in it. The judge is kept in `folder`."""

    def __init__(self, data: Dataset, folder: Path, scored: Dataset | None = None) -> None:
        self.training, self.folder, self.data = data, folder, data if scored is None else scored
        most = max(2000, row_budget(data.shape, MAX_ITEMS))
        if scored is not None:
            self.data = replace(scored, test=scored.rows()).without(training_hashes(data))
        if self.data.left_out:
            warnings.warn(
                f"left out {self.data.left_out:,} items of {self.data.name} that are trained on", stacklevel=2
            )
        self.rows = self.data.pick("test", most)
        self.items = self.data.items(self.rows)
        self.labels = None if self.data.y is None else self.data.y[self.rows]
        self.pca_error = cache(self._pca_error)

    @torch.no_grad()
    def __call__(self, coder: Coder) -> Scores:
        z = coder.latents(self.items)
        scores = self._kinds(coder, z)
        if coder.decode:
            scores["error over PCA's"] = self._error(coder, z) / max(self.pca_error(coder.count), 1e-30)
        if (
            coder.decode
            and self.labels is not None
            and self.labels.min() >= 0
            and self.data.is_images
            and suggest(self.training).recipe == "strokes"
        ):
            scores |= self.of_strokes(coder, z, self.labels)
        if self.data.z is not None and len(self.rows) >= MIN_ITEMS:
            seen = coder.latents(self.data.seen_in_truth(self.rows))
            scores |= self._against_truth(seen[:, : coder.count], self.data.z[self.rows, 0])
        return scores

    @cached_property
    def judge(self) -> nn.Module | None:
        if self.training.y is None or self.training.classes != self.data.classes:
            return None
        with torch.enable_grad():
            return trained_judge(self.training.labelled(), self.training.y, self.folder)

    def _kinds(self, coder: Coder, z: Tensor) -> Scores:
        """It needs no decoder. All are clustered alike, in as many kinds as there are classes."""
        count, rows = len(self.data.classes), self.training.pick("train", CLUSTERED)
        if self.labels is None or not (known := self.labels >= 0).any() or not 2 <= count <= len(rows) // 2:
            return {}
        chunks = rows.split(chunk_rows(self.training.shape))
        points = torch.cat([coder.latents(self.training.items(each))[:, : coder.count] for each in chunks]).numpy()
        found = find_kinds(points, count).assign(z[known, : coder.count].numpy())[0]
        return {"kinds' accuracy": accuracy(found, self.labels[known])}

    def _error(self, coder: Coder, z: Tensor) -> float:
        z = z[:SCORED].clone()
        z[:, coder.count :] = z[:, coder.count :].mean(0)
        return float(squared_errors(coder.items(z), self.items[:SCORED]).mean())

    def _pca_error(self, count: int) -> float:
        """Its pictures are clipped, as every entrant's are."""
        pca = Coder.pca(self.training, count)
        return self._error(pca, pca.latents(self.items))

    def of_strokes(self, coder: Coder, z: Tensor, labels: Tensor) -> Scores:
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


def trained_judge(data: Dataset, labels: Tensor, folder: Path) -> nn.Module:
    """A small CNN that reads the class of real images. It is kept in `folder`, so every model meets the same one."""
    path = folder / f"judge-{data.fingerprint[:12]}.safetensors"
    with seeded(0):
        judge = nn.Sequential(
            *(nn.Conv2d(data.shape[0], 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 1, 1), nn.ReLU()),
            *(nn.AdaptiveMaxPool2d(7), nn.Flatten(), nn.Linear(32 * 49, 128), nn.ReLU()),
            nn.Linear(128, len(data.classes)),
        )
        if not path.exists():
            optimiser = torch.optim.Adam(judge.parameters())
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=JUDGE_STEPS)
            for rows in data.train[torch.randint(len(data.train), (JUDGE_STEPS, 128))]:
                optimiser.zero_grad()
                nn.functional.cross_entropy(judge(data.items(rows)), labels[rows]).backward()
                optimiser.step()
                schedule.step()
            write_bytes(path, safetensors.torch.save(judge.state_dict()))
    judge.load_state_dict(safetensors.torch.load_file(path))
    return judge.requires_grad_(False)
