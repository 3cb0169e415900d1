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

from ivae_da.analysis import aligned, as_typical, numbered
from ivae_da.analysis.kinds import Kinds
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
from ivae_da.models.latents import FOUND
from ivae_da.models.status import HIGH, MIXES, REPRODUCES, UNTESTED
from ivae_da.nn.networks import Resize, coarse_shape
from ivae_da.store import BaseRun
from ivae_da.store.folder import TRAITS_FILE

SAVED_FILES = rf"traits\.csv|traits(-\d+)?{PICTURE}"  # all that `save` may write
COUNT = 4  # traits of each kind
BLUR = 0.7 / 28  # of the images before their components are taken, as a share of the side: 0.7 pixels of a digit
FEWEST = 40  # training items that a kind needs in order to have traits
FEWEST_TESTED = 20  # held-out items that a kind needs for its traits to be tested
STEPS = (-2.5, -2, -1, 0, 1, 2, 2.5)  # of the pictures. Each stands for the percentile that it has in a Gaussian
AVERAGED_SHARE = 0.01  # of a kind's members, which are averaged for each picture
KINDS_ON_A_SHEET = 5
SHORT_NAME = 9  # letters of a kind's name that fit beside a row
TENSORS = ("kinds", "readers", "offsets", "shares", "repeats", "pictures")


@dataclass(repr=False, kw_only=True)
class Traits:
    """The principal components of each kind's aligned images, beyond their amount of ink. Print it for the statuses.

    K kinds have enough members, and each has T = 4 traits.

    Attributes:
        kinds: The numbers (K,) of those kinds.
        readers: The maps (K, D, T) from a flat aligned image to its traits, in standard deviations.
        offsets: What is then subtracted (K, T), so that each trait has a mean of 0.
        shares: Each trait's share (K, T) of the variance that the warps and the amount of ink leave.
        repeats: Each trait's correlation (K, T) with its matches in the runs on halves, or NaN if it is not tested.
        pictures: Means of real aligned members along each trait, as bytes shaped (K, T, steps, C, H, W).
        digest: The checksum of the run's kinds, which the traits were fitted for.
        kind_names: The names of all the run's kinds.
    """

    kinds: Tensor
    readers: Tensor
    offsets: Tensor
    shares: Tensor
    repeats: Tensor
    pictures: Tensor
    digest: str
    kind_names: list[str] = field(default_factory=list)

    file_name = TRAITS_FILE

    @property
    def inputs(self) -> dict[str, object]:
        """What the traits were made from, by which a run finds them again."""
        return {"kinds": self.digest}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each trait, with its `name`, `kind`, `origin`, `status`, `repeats` and `share` of the variance."""
        kinds = self.kinds.repeat_interleave(COUNT).tolist()
        repeats = self.repeats.flatten().numpy()
        return pd.DataFrame(
            {
                "name": [f"{self.kind_names[kind]}: trait {row % COUNT + 1}" for row, kind in enumerate(kinds)],
                "kind": kinds,
                "origin": FOUND,
                "status": np.select([np.isnan(repeats), repeats >= HIGH], [UNTESTED, REPRODUCES], MIXES),
                "repeats": repeats,
                "share": self.shares.flatten().numpy(),
            }
        )

    def __repr__(self) -> str:
        return f"<Traits: {COUNT} in each of {len(self.kinds)} kinds>"

    def __str__(self) -> str:
        table = self.table
        heading = f"{COUNT} traits were found in each of {len(self.kinds)} kinds."
        too_small = len(self.kind_names) - len(self.kinds)
        if too_small:
            heading += f" {too_small} others have fewer than {FEWEST} training items."
        if (table.status == UNTESTED).all():
            return f"{heading} None is tested; that takes --repeat, and {FEWEST_TESTED} held-out items in a kind."
        lines = [heading]
        for kind, statuses in table.groupby("kind").status:
            listing = ", ".join(f"{number} {status}" for number, status in enumerate(statuses, 1))
            lines.append(f"  {self.kind_names[kind]}: {listing}")
        return "\n".join(lines)

    def scores(self, model: Model, kinds: Kinds, items: Items) -> Tensor:
        """Return the items' traits (N, K T), in the order of `table`, with NaN in those of other kinds than its own."""

        def score(chunk: Tensor) -> Tensor:
            z = model.embed(chunk)
            assigned = torch.from_numpy(kinds.assign(model, chunk, z)[0])
            flat = _aligned(model, chunk, z, kinds.centres[assigned]).flatten(1)
            values = torch.einsum("nd,kdt->nkt", flat, self.readers) - self.offsets
            is_member = assigned[:, None] == self.kinds
            return values.where(is_member[..., None], torch.nan).flatten(1)

        return model.in_chunks(score, items)

    def figures(self) -> dict[str, Figure]:
        """Return the sheets by name. Each has a row of pictures for each trait, from its low end to its high end."""
        table = self.table
        rows = list(self.pictures.flatten(0, 1) / 255)
        names = [
            f"{canvas.plain(self.kind_names[kind], SHORT_NAME)} #{row % COUNT + 1}, {status}"
            for row, (kind, status) in enumerate(zip(table.kind, table.status))
        ]
        headings = [f"{NormalDist().cdf(step):.0%}" for step in STEPS]
        title = "Found traits: means of aligned items, by percentile"
        length = COUNT * KINDS_ON_A_SHEET
        pages = [slice(start, start + length) for start in range(0, len(rows), length)]
        return numbered("traits", [rows_figure(rows[page], names[page], title, headings) for page in pages])

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write `traits.csv` and the sheets to a folder, and return their paths. `kind` is png, pdf or svg."""
        files = {"traits.csv": csv_bytes(self.table.to_dict("list"))} | canvas.rendered(self.figures(), kind)
        return write_result(Path(folder), files, SAVED_FILES)

    def to_bytes(self) -> bytes:
        """Return the content of `traits.safetensors`."""
        tensors = {name: getattr(self, name).contiguous() for name in TENSORS}
        return safetensors.torch.save(tensors | {"digest": torch.tensor(list(self.digest.encode()))})

    @staticmethod
    def from_bytes(content: bytes) -> "Traits":
        """Read what `to_bytes` wrote, which lacks the kinds' names."""
        tensors: dict[str, Any] = safetensors.torch.load(content)
        return Traits(digest=bytes(tensors.pop("digest").tolist()).decode(), **tensors)


def kept_traits(run: BaseRun, kinds: Kinds) -> Traits | None:
    """Return the run's traits, if they were fitted for these kinds."""
    traits = run.results.get(TRAITS_FILE, Traits.from_bytes, kinds=kinds.digest)
    return replace(traits, kind_names=kinds.names) if traits else None


def traits_of(run: BaseRun, kinds: Kinds, halves: Sequence[BaseRun] = ()) -> Traits:
    """Return the kept traits of these kinds, or fit new ones if there are none or if `halves` can now test them."""
    kept = kept_traits(run, kinds)
    if kept and (not halves or kept.repeats.isfinite().any()):
        return kept
    data = run.training_data(None)
    if data is None:
        raise UserError("traits are fitted on the run's own data, which was not found; put it back where it was")
    return _fit_traits(run, kinds, halves, data)


def _fit_traits(run: BaseRun, kinds: Kinds, halves: Sequence[BaseRun], data: Dataset) -> Traits:
    own = run.pairs(data).data
    members = _Members(run.model, own, run.model, kinds)
    of_halves = [_Members(half.model, half.pairs(data).data, run.model, kinds) for half in halves]
    chosen = [kind for kind in range(kinds.count) if members.count(kind) >= FEWEST]
    if not chosen:
        raise UserError(f"no kind has the {FEWEST} training items that traits need; try fewer with `kinds --count`")

    readers, offsets, shares = zip(*(principal_traits(members.images_of(kind)) for kind in chosen))
    repeats = torch.full((len(chosen), COUNT), torch.nan)
    if halves:
        held_out = own.take(run.model.rows(own, "test"))
        assigned = torch.from_numpy(kinds.assign(run.model, held_out)[0])
        for row, (kind, reader) in enumerate(zip(chosen, readers)):
            repeats[row] = _repeats(kind, reader, members, of_halves, held_out[assigned == kind])
    return Traits(
        kinds=torch.tensor(chosen),
        readers=torch.stack(readers),
        offsets=torch.stack(offsets),
        shares=torch.stack(shares),
        repeats=repeats,
        pictures=torch.stack([_along(members.images_of(kind), reader) for kind, reader in zip(chosen, readers)]),
        digest=kinds.digest,
        kind_names=kinds.names,
    )


class _Members:
    """One model's training items, as that model aligns them. Their kinds are those that the run's own model gives."""

    def __init__(self, model: Model, data: Dataset, run_model: Model, kinds: Kinds) -> None:
        items = data.take(model.rows(data, "train"))
        z = model.embed(items)
        self.model = model
        self.assigned = torch.from_numpy(kinds.assign(run_model, items, z if model is run_model else None)[0])
        if model is run_model:
            self.centres = kinds.centres
        else:  # each kind's mean in this model's latents
            self.centres = functional.normalize(functional.one_hot(self.assigned, kinds.count).T.float(), p=1) @ z

        def align(rows: Tensor) -> Tensor:
            return _aligned(model, items[rows], z[rows], self.centres[self.assigned[rows]])

        self.images = model.in_chunks(align, torch.arange(len(z)))

    def count(self, kind: int) -> int:
        return int((self.assigned == kind).sum())

    def images_of(self, kind: int) -> Tensor:
        return self.images[self.assigned == kind]

    def read(self, items: Tensor, kind: int, reader: Tensor) -> Tensor:
        """Align further items of this kind, and return their traits (N, T)."""
        return _aligned(self.model, items, self.model.embed(items), self.centres[[kind]]).flatten(1) @ reader


def _repeats(kind: int, reader: Tensor, members: _Members, of_halves: list[_Members], held_out: Tensor) -> Tensor:
    """Return how well (T,) the traits that each half fits by itself match a kind's traits, or NaN for too few items.

    A trait gets the least of the correlations among it and its two matches, on the kind's held-out items.
    """
    if len(held_out) < FEWEST_TESTED or any(half.count(kind) <= COUNT + 1 for half in of_halves):
        return torch.full((COUNT,), torch.nan)
    ours = members.read(held_out, kind, reader)
    theirs = [half.read(held_out, kind, principal_traits(half.images_of(kind))[0]) for half in of_halves]
    return torch.from_numpy(repeats_through_halves(ours, *theirs).per_latent).float()


def _aligned(model: Model, items: Tensor, z: Tensor, centres: Tensor) -> Tensor:
    """Bring items to the mean warp of their kinds, whose `centres` these are, and shrink them to the coarse size."""
    images = aligned(model, model.prepare(items), as_typical(model, z, centres))
    return Resize(model.shape, coarse_shape(model.shape))(images)


def principal_traits(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fit traits to one kind's aligned images (N, C, H, W), and return their reader (D, T), offset and shares (T,).

    The traits of an image are `image.flatten() @ reader - offset`. Each has a standard deviation of 1, and its longer
    tail at the high end. All that goes with an image's mean level is taken out first, since thickness would otherwise
    lead in every kind.
    """
    flat = images.flatten(1)
    level = flat.mean(1) - flat.mean()
    level_squares = level.square().sum().clamp_min(1e-12)
    soft = blurred(images, BLUR).flatten(1)
    soft = soft - soft.mean(0)
    residual = soft - level.outer(level @ soft / level_squares)
    pca = PCA.fit(residual, COUNT)

    # Fold the blur and the removal of the level into the reader, so that it takes plain images.
    reader = blurred(pca.directions.T.reshape(-1, *images.shape[1:]), BLUR, adjoint=True).flatten(1).T
    reader = reader - level @ flat @ reader / level_squares / flat.shape[1]

    scores = flat @ reader - (flat @ reader).mean(0)
    signs = torch.where(scores.pow(3).sum(0) < 0, -1, 1)
    reader = reader * signs / scores.std(0).clamp_min(1e-6)
    shares = pca.stds.square() / residual.square().mean(0).sum().clamp_min(1e-12)
    return reader, (flat @ reader).mean(0), shares


def _along(images: Tensor, reader: Tensor) -> Tensor:
    """Return for each trait the means of the images that lie at each of `STEPS`, as bytes (T, steps, C, H, W)."""
    order = (images.flatten(1) @ reader).argsort(0).T
    reach = max(1, round(AVERAGED_SHARE * len(images) / 2))
    middles = [round(NormalDist().cdf(step) * (len(images) - 1)) for step in STEPS]
    means = [images[order[:, max(0, middle - reach) : middle + reach + 1]].mean(1) for middle in middles]
    return (255 * torch.stack(means, 1).clamp(0, 1)).round().byte()
