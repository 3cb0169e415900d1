"""The scores of one model, ours or any other, on held-out items. Which of them apply depends on the data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ivae_da.checks.subject import MAX_LISTED
from ivae_da.comparison.judge import trained_judge
from ivae_da.comparison.table import Scores
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import chunk_rows, row_budget
from ivae_da.identify import disentanglement
from ivae_da.identify.agreement import accuracy, mcc
from ivae_da.identify.clustering import find_kinds
from ivae_da.identify.factors import STYLE, image_factors, match_factors, mean_correlation
from ivae_da.identify.geometry import principal_axes
from ivae_da.identify.pca import SCORED_ITEMS, baseline_pca, squared_errors
from ivae_da.models.base import Model
from ivae_da.models.latent_model import ROWS
from ivae_da.models.latents import TOP
from ivae_da.models.recipes import suggest
from ivae_da.run import Run
from ivae_da.store import training_hashes

MOST_SCORED_ITEMS = 10_000
LEAST_SCORED_ITEMS = 2000  # are scored however large the items are, if the data holds out so many
MOST_CLUSTERED_ITEMS = 5000
FEWEST_ITEMS_FOR_TRUTH = 100  # with fewer, the scores against true factors are left out
FEWEST_CLASS_MEMBERS = 3  # a class with fewer has no spread to traverse
TRAVERSAL_REACH = 2  # standard deviations from a class's mean to either end of a traversal


@dataclass
class Coder:
    """Any model, as the scores see it. Its two functions may give tensors or arrays.

    Attributes:
        encode: Maps float items (N, ...) to their latents (N, n), with the most significant first.
        decode: Maps latents (N, n) back to items; None for a model without a decoder.
        count: How many of the first latents are the model's code. A flow has further ones.
    """

    encode: Callable[[Tensor], Any]
    decode: Callable[[Tensor], Any] | None
    count: int

    def latents(self, items: Tensor) -> Tensor:
        """Encode items (N, ...) to a tensor of latents (N, n)."""
        return torch.as_tensor(self.encode(items))

    def items(self, latents: Tensor) -> Tensor:
        """Decode latents (N, n) to a tensor of items (N, ...). Images are clipped to [0, 1]."""
        assert self.decode is not None
        decoded = torch.as_tensor(self.decode(latents))
        is_images = decoded.ndim == 4
        return decoded.clamp(0, 1) if is_images else decoded

    @staticmethod
    def of(run: Run) -> "Coder":
        """Return the coder of one of our runs."""
        return Coder.of_model(run.model)

    @staticmethod
    def of_model(model: Model) -> "Coder":
        """Return the coder of one of our models, in its delivered axes."""
        return Coder(model.embed, model.render if "decoder" in model.parts else None, model.settings.latents)

    @staticmethod
    def pca(data: Dataset, count: int) -> "Coder":
        """Fit up to `count` principal components to the training items, and return their coder."""
        pca = baseline_pca(data, count)
        return Coder(pca.encode, lambda z: pca.decode(z).view(-1, *data.shape), len(pca.stds))

    def with_our_axes(self, data: Dataset, blur: float, rows: int = ROWS) -> "Coder":
        """Return this coder in principal axes, which are fitted as ours are, on at most `rows` training items.

        The axes mix the `count` widest latents. The other latents stay at their mean.
        """
        decode_all = self.decode
        assert decode_all is not None
        training_rows = data.pick("train", row_budget(data.shape, ROWS))[:rows]
        z = self.latents(data.items(training_rows))
        widest = z.std(0).argsort(descending=True)[: self.count]
        mean = z.mean(0)

        def decode_widest(code: Tensor) -> Any:
            return decode_all(mean.repeat(len(code), 1).index_copy(1, widest, code))

        matrix = torch.from_numpy(principal_axes(z[:, widest], decode_widest, blur))
        return Coder(
            encode=lambda items: self.latents(items)[:, widest] @ matrix,
            decode=lambda code: decode_widest(code @ matrix.inverse()),
            count=self.count,
        )


class Scorer:
    """Held-out items on which any number of coders are scored alike.

    Arguments:
        data: What the models were trained on. Its held-out items are scored, unless `scored` is given.
        folder: Where the judge is kept.
        scored: Other data to score on. Any training items among it are left out.

    Attributes:
        data: The data that is scored, of which `rows` (N,) are taken, with their `items` and any `labels`.
        pca_error: Gives the error of PCA with a number of components, and computes each only once.
    """

    def __init__(self, data: Dataset, folder: Path, scored: Dataset | None = None) -> None:
        self.training = data
        self.folder = folder
        self.data = data if scored is None else replace(scored, test=scored.rows()).without(training_hashes(data))
        if self.data.left_out:
            warnings.warn(
                f"left out {self.data.left_out:,} items of {self.data.name} that are trained on", stacklevel=2
            )
        self.rows = self.data.pick("test", max(LEAST_SCORED_ITEMS, row_budget(data.shape, MOST_SCORED_ITEMS)))
        self.items = self.data.items(self.rows)
        self.labels = None if self.data.y is None else self.data.y[self.rows]
        self.pca_error = cache(self._pca_error)

    @torch.no_grad()
    def __call__(self, coder: Coder) -> Scores:
        """Return all the scores that apply to this coder and this data."""
        z = coder.latents(self.items)
        scores = self._of_kinds(coder, z)
        if coder.decode is not None:
            scores["error over PCA's"] = self._error(coder, z) / max(self.pca_error(coder.count), 1e-30)
            if self.labels is not None and self._are_labelled_strokes(self.labels):
                scores |= self.of_strokes(coder, z, self.labels)
        if self.data.z is not None and len(self.rows) >= FEWEST_ITEMS_FOR_TRUTH:
            code = coder.latents(self.data.items_of_true_latents(self.rows))[:, : coder.count]
            scores |= self._against_truth(code[:, :MAX_LISTED], self.data.z[self.rows, 0])
        return scores

    @cached_property
    def judge(self) -> nn.Module | None:
        """A classifier of the training images; None if those have no labels, or other classes than the scored ones."""
        if self.training.y is None or self.training.classes != self.data.classes:
            return None
        return trained_judge(self.training.labelled(), self.training.y, self.folder)

    def of_strokes(self, coder: Coder, z: Tensor, labels: Tensor) -> Scores:
        """Score the latents z (N, n) of the items, which are line art with these labels (N,).

        "named factors" says how well single latents follow the measured slant, width, height and thickness. The other
        scores judge the pictures at the two ends of each class's traversals.
        """
        factors = {name: values for name, values in image_factors(self.items).items() if name in STYLE}
        scores = {"named factors": mean_correlation(match_factors(z[:, :TOP], factors, labels))}
        classes = (labels.bincount() >= FEWEST_CLASS_MEMBERS).nonzero()[:, 0]
        if len(classes) == 0:
            return scores
        low, high = _traversal_ends(coder, [z[labels == label] for label in classes])
        ends = torch.cat([low, high])
        if self.judge is not None:
            true_classes = classes.repeat(len(ends) // len(classes))
            scores["legible"] = float((self.judge(ends).argmax(1) == true_classes).float().mean())
        scores["crisp"] = crispness(ends) / crispness(self.items)
        scores["moves"] = float((high - low).abs().mean() / self.items.mean())
        return scores

    def _are_labelled_strokes(self, labels: Tensor) -> bool:
        all_have_labels = bool(labels.min() >= 0)
        return all_have_labels and self.data.is_images and suggest(self.training).recipe == "strokes"

    def _of_kinds(self, coder: Coder, z: Tensor) -> Scores:
        """Cluster the training items' code into as many kinds as there are classes, and score the held-out labels.

        Every coder is clustered by the same method. None needs a decoder.
        """
        if self.labels is None:
            return {}
        has_label = self.labels >= 0
        count = len(self.data.classes)
        rows = self.training.pick("train", MOST_CLUSTERED_ITEMS)
        if not has_label.any() or not 2 <= count <= len(rows) // 2:
            return {}
        chunks = rows.split(chunk_rows(self.training.shape))
        code = torch.cat([coder.latents(self.training.items(chunk))[:, : coder.count] for chunk in chunks])
        kinds, _ = find_kinds(code.numpy(), count, with_evidence=False).assign(z[has_label, : coder.count].numpy())
        return {"kinds' accuracy": accuracy(kinds, self.labels[has_label])}

    def _error(self, coder: Coder, z: Tensor) -> float:
        """Return the mean squared error through the code alone, with any further latents of z (N, n) at their mean."""
        z = z[:SCORED_ITEMS].clone()
        z[:, coder.count :] = z[:, coder.count :].mean(0)
        return float(squared_errors(coder.items(z), self.items[:SCORED_ITEMS]).mean())

    def _pca_error(self, count: int) -> float:
        """Return the error of `count` principal components, whose pictures are clipped as every coder's are."""
        pca = Coder.pca(self.training, count)
        return self._error(pca, pca.latents(self.items))

    def _against_truth(self, code: Tensor, truth: Tensor) -> Scores:
        """Score a code (N, count) against the true factors (N, k)."""
        with warnings.catch_warnings(action="ignore"):  # about latents that are constant
            scores = {"MCC with truth": mcc(code, truth).strong}
        named = dict(zip(self.data.z_names or [], truth.T))
        if set(STYLE) <= named.keys():
            matches = match_factors(code[:, :TOP], {name: named[name] for name in STYLE}, self.labels)
            scores["Morpho factors"] = mean_correlation(matches)
        for key, value in disentanglement.all_scores(code, truth).items():
            scores[disentanglement.TITLES[key]] = value
        return scores


def _traversal_ends(coder: Coder, classes: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Draw the low and the high end of a traversal from each class's mean, along each of the top latents.

    Arguments:
        classes: The latents (members, n) of each class.

    Returns:
        Two batches of images (top latents * classes, C, H, W), in which the class changes fastest.
    """
    means = torch.stack([members.mean(0) for members in classes])
    stds = torch.stack([members.std(0) for members in classes])
    steps = TRAVERSAL_REACH * torch.eye(means.shape[1])[:TOP, None] * stds  # (top latents, classes, n)
    return coder.items((means - steps).flatten(0, 1)), coder.items((means + steps).flatten(0, 1))


def crispness(images: Tensor) -> float:
    """Return sum(x^2) / sum(x) of images in [0, 1]. It is 1 for pure black and white, and falls with more grey."""
    return float(images.square().sum() / images.sum().clamp_min(1e-9))
