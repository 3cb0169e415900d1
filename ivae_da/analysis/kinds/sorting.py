"""Give the items of some data their kinds, and show the result as sentences, tables and sheets."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from torch import Tensor

from ivae_da.analysis import Basis, as_typical, mean_picture, numbered, scope_words, sharpest
from ivae_da.analysis.following import what_follows
from ivae_da.analysis.kinds.record import Kinds
from ivae_da.data.dataset import Dataset
from ivae_da.data.stored import Items
from ivae_da.errors import in_prose
from ivae_da.figures import canvas
from ivae_da.figures.examples import rows_figure, tree_figure
from ivae_da.files import PICTURE, csv_bytes, write_result
from ivae_da.identify.pca import PCA
from ivae_da.models.base import Model

SAVED_FILES = rf"(kinds(-\d+)?|evidence|tree){PICTURE}|(kinds|evidence|tree)\.csv"  # all that `save` may write
GALLERY_CANDIDATES = 2000  # the most members of a kind among which its pictures are chosen
TYPICAL_SHOWN = 6  # members in each kind's row of a sheet
ORDER_OF_PARTS = (1, 4, 2, 5, 0, 3)  # that those come from, so that the first few alone show both ends of a kind too
BORDERLINE_SHOWN = 3
KINDS_ON_A_SHEET = 20
FEWEST_IN_A_TREE = 3
MOST_IN_A_TREE = 60
RECOLOURING_TERMS = {  # the terms of a policy that change a whole image, and the word for what they change
    "stain": "colour",
    "hue": "colour",
    "saturation": "colour",
    "grayscale": "colour",
    "brightness": "brightness",
    "contrast": "brightness",
}


def kinds_following(kinds: Kinds, kind: np.ndarray, data: Dataset, rows: Tensor) -> str:
    """Say which kinds only follow a column of the data, such as the plate. `kind` has an entry for each of `rows`."""

    def named(chosen: list[int]) -> str:
        return "the kinds" if len(chosen) == kinds.count else in_prose([kinds.names[number] for number in chosen])

    return what_follows(np.eye(kinds.count)[kind], data, rows.numpy(), named)


def left_out(model: Model) -> str:
    """Say what the views have taken out of the latents in which kinds are found, or nothing if they take nothing."""
    varied = dict.fromkeys(word for term, word in RECOLOURING_TERMS.items() if term in model.policy.parameters)
    if not varied:
        return ""
    return (
        f"The views vary the overall {in_prose(list(varied))}, so items that differ only in that are one kind; "
        "a --policy without those terms keeps them apart."
    )


def _typical_first_by_part(points: Tensor) -> list[Tensor]:
    """Cut a kind's points (N, D) into parts of equal size, and return each part's rows from the nearest to its mean.

    The cuts run across the direction in which the kind varies most. The items nearest to the whole kind's mean would
    all come from its densest part, even if that is only half of it.
    """
    along = PCA.fit(points, 1).encode(points)[:, 0].argsort(stable=True)
    parts = along.tensor_split(TYPICAL_SHOWN)
    return [
        rows[(points[rows] - points[rows].mean(0)).norm(dim=1).argsort(stable=True)]
        for rows in (parts[place] for place in ORDER_OF_PARTS)
        if len(rows)
    ]


class Sorting:
    """The items of some data, sorted into kinds. Print it for the kinds' shares and the evidence for them.

    Attributes:
        kind: Each item's kind, shaped (N,).
        rows: Each item's row in the data, shaped (N,). Excluded items are left out.
        kinds: The kinds themselves, with their `names`.
        basis: What it was made from.
        saved_in: The folder in which it was last saved, if any.
    """

    kind: np.ndarray

    def __init__(self, model: Model, kinds: Kinds, data: Dataset, z: Tensor | None = None) -> None:
        """`z` (N, n) holds the items' latents, if they are known already."""
        self.model = model
        self.kinds = kinds
        self.data = data
        self.basis = Basis.of(data, count=kinds.count, size=kinds.size, pose=kinds.pose)
        self.rows = data.rows()
        self.z = model.embed(data.of_split()) if z is None else z
        self.points = kinds.points(model, data.of_split(), self.z)
        self.kind, self._chances = kinds.found.assign(self.points)
        self.saved_in: Path | None = None

    @cached_property
    def confidence(self) -> np.ndarray:
        """For each item, the chance (N,) that a fit on other items gives it the same kind.

        In a model with templates, it is multiplied by the chance that the item got the right template.
        """
        return self._confidence_of(self._chances, self.data.of_split())

    def _confidence_of(self, chances: np.ndarray, items: Items) -> np.ndarray:
        """Return the confidence (M,) in some items, from the chances (M,) that the mixture gives their kinds."""
        return chances * self.model.sureness(items).numpy() if self.kinds.count > 1 else chances

    @property
    def shares(self) -> np.ndarray:
        """Each kind's share (K,) of these items."""
        return np.bincount(self.kind, minlength=self.kinds.count) / len(self.kind)

    @property
    def is_held_by_names(self) -> bool:
        """Whether the kinds have names, and so were kept although they were fitted with other exclusions."""
        return bool(self.kinds.given_names) and not self.kinds.has_left_out(self.data)

    @cached_property
    def sharp(self) -> Dataset:
        """The same items at their own size, for pictures."""
        return sharpest(self.data)

    def named(self, names: Mapping[int, str | None]) -> "Sorting":
        """Return the same sorting with these kinds' names changed, as `Run.name_kinds` changes them."""
        return Sorting(self.model, self.kinds.named(names), self.data, self.z)

    def __str__(self) -> str:
        parts = (
            self.kinds.in_brief(self.shares.tolist()),
            self.kinds.evidence,
            kinds_following(self.kinds, self.kind, self.data, self.rows),
            left_out(self.model),
            scope_words(self.model, self.data, self.kinds.size, self.kinds.pose),
        )
        return " ".join(filter(None, parts))

    def gallery(self, most: int | None = None) -> list[Tensor]:
        """Return a row of items for each of the first `most` kinds, which is empty if the kind has no member here.

        A row holds the kind's template, a typical member of each of its parts, and then its least certain members.
        """
        return [self._row(kind) for kind in range(self.kinds.count)[:most]]

    def _row(self, kind: int) -> Tensor:
        members = torch.from_numpy(np.flatnonzero(self.kind == kind))
        members = members[:: 1 + len(members) // GALLERY_CANDIDATES]
        if not len(members):
            return self.sharp.items(self.rows[:1])[:0]
        parts = [members[part] for part in _typical_first_by_part(torch.from_numpy(self.points[members.numpy()]))]
        confidence = self._confidence_of(self._chances[members.numpy()], self.data.subset(self.rows[members]))
        least_sure_first = members[confidence.argsort(kind="stable")]

        nearer_halves = torch.cat([part[: len(part) // 2 + 1] for part in parts])
        raw = as_typical(self.model, self.z[nearer_halves], self.z[members].mean(0, keepdim=True))
        template = mean_picture(self.model, self.sharp, self.rows[nearer_halves], raw)

        borderline_count = min(BORDERLINE_SHOWN, max(0, len(members) - TYPICAL_SHOWN))
        shown = torch.cat([*(part[:1] for part in parts), least_sure_first[:borderline_count]])
        return torch.cat([template[None], self.sharp.items(self.rows[shown])])

    def sheets(self) -> list[Figure]:
        """Return the `gallery` as figures, with up to 20 kinds on each."""
        rows, labels = [], []
        for row, name, share in zip(self.gallery(), self.kinds.names, self.shares):
            if len(row):
                rows.append(row)
                labels.append(f"{name} ({share:.0%})")
        headings = ["template", "typical", *[""] * (TYPICAL_SHOWN - 1), "borderline", *[""] * (BORDERLINE_SHOWN - 1)]
        title = "Kinds. A template is a mean of real items" + (", aligned" if self.model.pinned else "")
        sheets = []
        for start in range(0, len(rows), KINDS_ON_A_SHEET):
            page = slice(start, start + KINDS_ON_A_SHEET)
            longest = max(map(len, rows[page]))
            sheets.append(rows_figure(rows[page], labels[page], title, headings[:longest]))
        return sheets

    def trees(self) -> dict[str, Figure]:
        """Return the figure of the kinds' tree, with each kind's most typical item, if their number suits one."""
        if not FEWEST_IN_A_TREE <= self.kinds.count <= MOST_IN_A_TREE:
            return {}
        points = self.z @ self.kinds.matrix
        centres = self.kinds.centres @ self.kinds.matrix
        typical = self.data.items(self.rows[torch.cdist(centres, points).argmin(1)])
        return {"tree": tree_figure(self.kinds.tree, self.kinds.names, self.shares, typical)}

    def figures(self) -> dict[str, Figure]:
        """Return the sheets, the tree and the chart of the evidence, by name."""
        return numbered("kinds", self.sheets()) | self.trees() | self.kinds.figures()

    def save(self, folder: str | Path, image_format: str = "png") -> list[Path]:
        """Write `kinds.csv`, the figures and their tables to a folder, and return their paths."""
        figures = self.figures()
        names = self.kinds.names
        columns = {
            "kind": self.kind,
            "kind_name": [names[kind] for kind in self.kind],
            "kind_confidence": self.confidence,
        }
        files = {"kinds.csv": csv_bytes(self.data.table(self.rows, columns))}
        evidence = figures.get("evidence")
        if isinstance(evidence, canvas.Chart):
            files["evidence.csv"] = csv_bytes(evidence.table)
        if self.kinds.count >= FEWEST_IN_A_TREE:
            tree = self.kinds.tree
            levels = {f"of_{count}": hierarchy.cut_tree(tree, count)[:, 0] for count in range(2, self.kinds.count)}
            files["tree.csv"] = csv_bytes({"kind": range(len(names)), "kind_name": names, **levels})
        paths = write_result(Path(folder), files | canvas.rendered(figures, image_format), SAVED_FILES)
        self.saved_in = Path(folder).resolve()
        return paths
