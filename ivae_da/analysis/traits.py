"""Each kind's own traits: what still varies among its members once their warps are undone, such as a crossbar."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis import aligned, as_typical
from ivae_da.analysis.kinds import Kinds, kept_kinds
from ivae_da.data.dataset import Dataset
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.figures.examples import rows_figure
from ivae_da.files import PICTURE, csv_bytes, write_result
from ivae_da.identify.agreement import repeats_through_halves
from ivae_da.identify.pca import PCA
from ivae_da.images import blurred
from ivae_da.models.base import Model
from ivae_da.models.latents import FOUND, HIGH
from ivae_da.nn.networks import Resize, coarse_shape
from ivae_da.store import BaseRun

TRAITS_FILE, FILES = "traits.safetensors", rf"traits\.csv|traits(-\d+)?{PICTURE}"
COUNT, BLUR = 4, 0.7 / 28
FEWEST, FEWEST_TESTED = 40, 20  # members, for a kind to have traits; and held-out ones, for those to be tested
STEPS = (-2.5, -2, -1, 0, 1, 2, 2.5)  # each stands for the percentile that it has in a Gaussian
AVERAGED = 0.01  # of the members, in each picture
KINDS_ON_A_SHEET, SHORT_NAME = 5, 9


@dataclass(repr=False, kw_only=True)
class Traits:
    """The principal components of each kind's aligned images, beyond their amount of ink. Print it for the statuses.

    Attributes:
        kinds: Those with enough members, K of them. `digest` is that of all the run's kinds.
        readers: From a flat aligned image to its traits, with `offsets`, in standard deviations. Shaped (K, D, traits).
        shares: Of the variance that was left, shaped (K, traits), as are `repeats`, which are NaN where not tested.
        pictures: Means of real aligned members along each trait, shaped (K, traits, steps, C, H, W).
    """

    kinds: Tensor
    readers: Tensor
    offsets: Tensor
    shares: Tensor
    repeats: Tensor
    pictures: Tensor
    digest: str
    kind_names: list[str] = field(default_factory=list)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each column of `scores`."""
        kinds, numbers = self.kinds.repeat_interleave(COUNT).tolist(), [*range(1, COUNT + 1)] * len(self.kinds)
        repeats = self.repeats.flatten().numpy()
        return pd.DataFrame(
            {
                "name": [f"{self.kind_names[kind]}: trait {number}" for kind, number in zip(kinds, numbers)],
                "kind": kinds,
                "origin": FOUND,
                "status": np.where(np.isnan(repeats), "untested", np.where(repeats >= HIGH, "reproduces", "mixes")),
                "repeats": repeats,
                "share": self.shares.flatten().numpy(),
            }
        )

    def __repr__(self) -> str:
        return f"<Traits: {COUNT} in each of {len(self.kinds)} kinds>"

    def __str__(self) -> str:
        table = self.table
        lines = [f"{COUNT} traits were found in each of {len(self.kinds)} kinds."]
        if small := len(self.kind_names) - len(self.kinds):
            lines[0] += f" {small} others have fewer than {FEWEST} training items."
        if (table.status == "untested").all():
            return f"{lines[0]} None is tested; that takes --repeat, and {FEWEST_TESTED} held-out items in a kind."
        for kind, statuses in table.groupby("kind").status:
            lines.append(
                f"  {self.kind_names[kind]}: " + ", ".join(f"{i} {each}" for i, each in enumerate(statuses, 1))
            )
        return "\n".join(lines)

    def scores(self, model: Model, kinds: Kinds, items: Items) -> Tensor:
        """Shaped (N, K traits). An item has NaN in the traits of other kinds than its own."""

        def score(chunk: Tensor) -> Tensor:
            z = model.embed(chunk)
            found = torch.from_numpy(kinds.assign(z)[0])
            flat = _aligned(model, chunk, z, kinds.centres[found]).flatten(1)
            values = torch.einsum("nd,kdt->nkt", flat, self.readers) - self.offsets
            return values.where((found[:, None] == self.kinds)[..., None], torch.nan).flatten(1)

        return model.in_chunks(score, items)

    def figures(self) -> dict[str, Figure]:
        table, rows = self.table, list(self.pictures.flatten(0, 1) / 255)
        names = [
            f"{canvas.plain(self.kind_names[kind], SHORT_NAME)} #{row % COUNT + 1}, {status}"
            for row, (kind, status) in enumerate(zip(table.kind, table.status))
        ]
        columns, title = (
            [f"{NormalDist().cdf(step):.0%}" for step in STEPS],
            "Found traits: means of aligned items, by percentile",
        )
        pages = [
            slice(start, start + COUNT * KINDS_ON_A_SHEET) for start in range(0, len(rows), COUNT * KINDS_ON_A_SHEET)
        ]
        return {
            f"traits{f'-{i + 1}' if i else ''}": rows_figure(rows[page], names[page], title, columns)
            for i, page in enumerate(pages)
        }

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write `traits.csv` and the sheets."""
        files = {"traits.csv": csv_bytes(self.table.to_dict("list"))} | canvas.rendered(self.figures(), kind)
        return write_result(Path(folder), files, FILES)

    def files(self) -> dict[str, bytes]:
        tensors = {name: each.contiguous() for name, each in vars(self).items() if isinstance(each, Tensor)}
        return {TRAITS_FILE: safetensors.torch.save(tensors | {"digest": torch.tensor(list(self.digest.encode()))})}

    @staticmethod
    def from_bytes(content: bytes) -> "Traits":
        tensors: dict[str, Any] = safetensors.torch.load(content)
        return Traits(digest=bytes(tensors.pop("digest").tolist()).decode(), **tensors)


def kept_traits(run: BaseRun) -> Traits | None:
    """If they are of the kinds that the run has now."""
    traits, kinds = run.kept(TRAITS_FILE, Traits.from_bytes), kept_kinds(run)
    return replace(traits, kind_names=kinds.names) if traits and kinds and traits.digest == kinds.digest else None


def traits_of(run: BaseRun, kinds: Kinds, halves: Sequence[BaseRun] = ()) -> Traits:
    """The kept ones, unless `halves` can now test them. New ones are fitted on the run's own training items."""
    kept = kept_traits(run)
    if kept and kept.digest == kinds.digest and (not halves or kept.repeats.isfinite().any()):
        return kept
    if (own := run.training_data(None)) is None:
        raise UserError("traits are fitted on the run's own data, which was not found; put it back where it was")
    data = run.pairs(own).data
    ours, *theirs = (_Members(each.model, each.pairs(own).data, run.model, kinds) for each in (run, *halves))
    if not (chosen := [kind for kind in range(kinds.found.count) if (ours.kinds == kind).sum() >= FEWEST]):
        raise UserError(f"no kind has the {FEWEST} training items that traits need; try fewer with `kinds --count`")
    held_out, parts = data.take(run.model.rows(data, "test")), []
    tested = torch.from_numpy(kinds.assign(run.model.embed(held_out))[0]) if theirs else None
    for kind in chosen:
        reader, offset, shares = ours.fit(kind)
        repeats, items = torch.full((COUNT,), torch.nan), held_out[:0] if tested is None else held_out[tested == kind]
        if len(items) >= FEWEST_TESTED and all((each.kinds == kind).sum() > COUNT + 1 for each in theirs):
            readers = [reader, *(each.fit(kind)[0] for each in theirs)]
            scores = (each.aligned(items, kind).flatten(1) @ matrix for each, matrix in zip((ours, *theirs), readers))
            repeats = torch.from_numpy(repeats_through_halves(*scores).per_latent).float()
        parts.append((reader, offset, shares, repeats, _along(ours.images[ours.kinds == kind], reader)))
    tensors = dict(zip(("readers", "offsets", "shares", "repeats", "pictures"), map(torch.stack, zip(*parts))))
    return Traits(kinds=torch.tensor(chosen), digest=kinds.digest, kind_names=kinds.names, **tensors)


class _Members:
    """One model's training items, as it aligns them. Their kinds are those that the run's own model gives."""

    def __init__(self, model: Model, data: Dataset, sorter: Model, kinds: Kinds) -> None:
        items = data.take(model.rows(data, "train"))
        self.model, z = model, model.embed(items)
        self.kinds = torch.from_numpy(kinds.assign(z if model is sorter else sorter.embed(items))[0])
        members = functional.normalize(functional.one_hot(self.kinds, kinds.found.count).T.float(), p=1)
        self.centres = kinds.centres if model is sorter else members @ z
        rows = torch.arange(len(z))
        self.images = model.in_chunks(lambda at: _aligned(model, items[at], z[at], self.centres[self.kinds[at]]), rows)

    def aligned(self, items: Tensor, kind: int) -> Tensor:
        return _aligned(self.model, items, self.model.embed(items), self.centres[[kind]])

    def fit(self, kind: int) -> tuple[Tensor, Tensor, Tensor]:
        return principal_traits(self.images[self.kinds == kind])


def _aligned(model: Model, items: Tensor, z: Tensor, centres: Tensor) -> Tensor:
    images = aligned(model, model.prepare(items), as_typical(model, z, centres))
    return Resize(model.shape, coarse_shape(model.shape))(images)


def principal_traits(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The reader and the offset of one kind's traits, and their shares. Each has its longer tail at the high end.

    All that goes with an image's mean level is taken out first, since thickness would otherwise lead in every kind.
    """
    flat, soft = images.flatten(1), blurred(images, BLUR).flatten(1)
    level, soft = flat.mean(1) - flat.mean(), soft - soft.mean(0)
    left = soft - level.outer(level @ soft / level.square().sum().clamp_min(1e-12))
    pca = PCA.fit(left, COUNT)
    reader = blurred(pca.directions.T.reshape(-1, *images.shape[1:]), BLUR, adjoint=True).flatten(1).T
    reader = reader - level @ flat @ reader / level.square().sum().clamp_min(1e-12) / flat.shape[1]
    scores = flat @ reader - (flat @ reader).mean(0)
    reader = reader * torch.where(scores.pow(3).sum(0) < 0, -1, 1) / scores.std(0).clamp_min(1e-6)
    return reader, (flat @ reader).mean(0), pca.stds.square() / left.square().mean(0).sum().clamp_min(1e-12)


def _along(images: Tensor, reader: Tensor) -> Tensor:
    order, reach = (images.flatten(1) @ reader).argsort(0).T, max(1, round(AVERAGED * len(images) / 2))
    middles = [round(NormalDist().cdf(step) * (len(images) - 1)) for step in STEPS]
    means = [images[order[:, max(0, middle - reach) : middle + reach + 1]].mean(1) for middle in middles]
    return (255 * torch.stack(means, 1).clamp(0, 1)).round().byte()
