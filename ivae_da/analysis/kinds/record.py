"""The fitted kinds, as a run keeps them, and the sentences that describe them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from torch import Tensor
from torch.nn import functional

from ivae_da.data.dataset import Dataset
from ivae_da.data.stored import Items
from ivae_da.errors import in_prose
from ivae_da.figures.plots import evidence_chart, scores_chart
from ivae_da.files import safetensors_metadata
from ivae_da.identify.clustering import MAX_VALLEY, Mixture, Trial
from ivae_da.models.base import Model
from ivae_da.models.latents import renamed
from ivae_da.store import parse_names
from ivae_da.store.folder import KINDS_FILE

CLUSTERING, MERGING, LABELLING = "clustering", "merging", "labelling"  # the ways in which kinds are made

MIXTURE_TENSORS = ("means", "whiteners", "shares", "owners", "calibration", "valleys")
PLAIN_FIELDS = ("shares", "size", "pose", "given_names", "excluded", "made_by", "fitted")
MOST_BLENDS_NAMED = 6  # pairs of kinds


@dataclass(kw_only=True)
class Kinds:
    """K kinds (clusters) of item, numbered from 0 for the largest.

    Attributes:
        found: The mixture that gives a point its kind, with the evidence for the number of kinds.
        matrix: The map (n, D) from latents to the points that were clustered, but for the model's further coordinates.
        centres: Each kind's mean latents, shaped (K, n).
        stds: Each kind's standard deviations of the latents, shaped (K, n).
        shares: Each kind's share of the items that they were fitted on.
        size: Whether the latents of size counted.
        pose: Whether the latents of position and angle counted.
        given_names: The names that the user gave, by kind.
        excluded: The names of the items that they were fitted without.
        made_by: `CLUSTERING`, `MERGING` if the user has merged some of those kinds, or `LABELLING` if they follow
            the labels that the user's examples gave.
        fitted: How many items they were fitted on, if that is known.
    """

    found: Mixture
    matrix: Tensor
    centres: Tensor
    stds: Tensor
    shares: list[float]
    size: bool
    pose: bool
    given_names: dict[int, str] = field(default_factory=dict)
    excluded: list[str] = field(default_factory=list)
    made_by: str = CLUSTERING
    fitted: int | None = None

    file_name = KINDS_FILE

    @property
    def count(self) -> int:
        """The number of kinds."""
        return self.found.count

    @property
    def inputs(self) -> dict[str, object]:
        """The options that they were fitted with."""
        return {"count": self.count, "size": self.size, "pose": self.pose}

    @property
    def digest(self) -> str:
        """A checksum, which is the same for the same kinds whatever they are called."""
        merging = self.found.owners.numpy().tobytes() if self.made_by != CLUSTERING else b""
        return hashlib.sha256(self.found.means.numpy().tobytes() + merging).hexdigest()[:16]

    @property
    def has_gaps(self) -> bool:
        """Whether the kinds were shown to lie apart, and so are not slices of a continuum."""
        return self.found.trial is not None and self.found.trial.valley <= MAX_VALLEY

    @property
    def names(self) -> list[str]:
        """Each kind's name: the user's, or else one such as "kind 0"."""
        return [self.given_names.get(kind, f"kind {kind}") for kind in range(self.count)]

    @property
    def tree(self) -> np.ndarray:
        """Ward's merging of the kinds' centres, each with the same weight, as SciPy's linkage (K - 1, 4)."""
        return hierarchy.ward((self.centres @ self.matrix).double().numpy())

    def named(self, names: Mapping[int, str | None]) -> "Kinds":
        """Return the same kinds with these names changed. None takes a name away, and a shared name merges kinds."""
        defaults = replace(self, given_names={}).names
        kinds = replace(self, given_names=renamed(self.given_names, names, defaults, "kinds", may_share=True))
        return kinds if len(set(kinds.names)) == kinds.count else kinds._merged()

    def _merged(self) -> "Kinds":
        """Make one kind of all that share a name, and number the kinds again from the largest."""
        shares: dict[str, float] = defaultdict(float)
        for name, share in zip(self.names, self.shares):
            shares[name] += share
        names = sorted(shares, key=lambda name: -shares[name])
        numbers = torch.tensor([names.index(name) for name in self.names])
        weights = functional.normalize(functional.one_hot(numbers).T * torch.tensor(self.shares).clamp_min(1e-9), p=1)
        centres = weights @ self.centres
        variances = weights @ (self.stds.square() + (self.centres - centres[numbers]).square())
        return replace(
            self,
            found=replace(self.found.regrouped(numbers), scores=[]),
            centres=centres,
            stds=variances.sqrt(),
            shares=[shares[name] for name in names],
            given_names={int(numbers[kind]): name for kind, name in self.given_names.items()},
            made_by=LABELLING if self.made_by == LABELLING else MERGING,
        )

    def has_left_out(self, data: Dataset) -> bool:
        """Return whether the kinds were fitted without just those items that `data` excludes."""
        present = set(map(data.item_name, range(len(data))))
        return set(data.excluded_names()) == set(self.excluded) & present

    def points(self, model: Model, items: Items, z: Tensor | None = None) -> np.ndarray:
        """Return the items as the points (N, D) that are clustered. `z` holds their latents, if those are known."""
        z = model.embed(items) if z is None else z
        return torch.cat([z @ self.matrix, model.further_coordinates(items)], 1).numpy()

    def assign(self, model: Model, items: Items, z: Tensor | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each item's kind (N,), and the confidence (N,) in it. `z` holds their latents, if those are known."""
        return self.found.assign(self.points(model, items, z))

    def to_bytes(self) -> bytes:
        """Return the content of `kinds.safetensors`."""
        values = {"matrix": self.matrix, "centres": self.centres, "stds": self.stds}
        values |= {name: getattr(self.found, name) for name in MIXTURE_TENSORS}
        tensors = {name: value.contiguous() for name, value in values.items() if value is not None}
        about = {name: getattr(self, name) for name in PLAIN_FIELDS}
        about["found"] = {name: getattr(self.found, name) for name in ("trials", "scores", "was_given")}
        return safetensors.torch.save(tensors, {"about": json.dumps(about)})

    @staticmethod
    def from_bytes(content: bytes) -> "Kinds":
        """Read what `to_bytes` wrote."""
        tensors: dict[str, Any] = safetensors.torch.load(content)
        about = json.loads(safetensors_metadata(content)["about"])
        found = about.pop("found") | {name: tensors.pop(name) for name in MIXTURE_TENSORS if name in tensors}
        found["trials"] = [Trial(*values) for values in found["trials"]]
        about["given_names"] = parse_names(about["given_names"])
        return Kinds(found=Mixture(**found), **tensors, **about)

    def __str__(self) -> str:
        return f"{self.in_brief(self.shares)} {self.evidence}".strip()

    @property
    def _was_asked(self) -> bool:
        return self.found.was_given or self.made_by != CLUSTERING

    def in_brief(self, shares: Sequence[float]) -> str:
        """Return one sentence that lists the kinds with these shares."""
        if self.count == 1:
            return "One kind, as asked." if self._was_asked else "The items vary gradually, with no clear kinds."
        listing = in_prose([f"{name} ({share:.0%})" for name, share in zip(self.names, shares)])
        as_asked = ", as asked" if self.found.was_given and self.made_by == CLUSTERING else ""
        return f"There are {self.count} kinds{as_asked}: {listing}."

    @property
    def evidence(self) -> str:
        """The sentences that say whether the kinds repeat, which of them blend, and which other numbers would do."""
        if self.count == 1:
            return "" if self._was_asked else "Their density does not dip between any parts."
        sentences = [f"They were fitted without {len(self.excluded):,} excluded items."] if self.excluded else []
        if self.made_by == LABELLING:
            return " ".join([*sentences, "They follow the labels that your examples gave, and were not tested."])
        trial = self.found.trial
        if trial is None:
            return " ".join([*sentences, "There are too few items to test them."])
        agreement = f"at least {trial.repeats:.0%}" if self.made_by == MERGING else f"{trial.repeats:.0%}"
        sentences.append(f"Found twice, in separate halves of the items, they agree on {agreement}.")
        sentences.append(self._gaps_in_words())
        if self.coarser_count:
            sentences.append(f"The best coarser division has {self.coarser_count} kinds, which --count asks for.")
        return " ".join(sentences)

    def _gaps_in_words(self) -> str:
        if self.has_gaps:
            return "There are gaps between them."
        pairs = [f"{self.names[one]} with {self.names[two]}" for one, two in self.found.blends]
        if not pairs:  # an older run has no valley for each pair
            return "No gap was shown between some of them, so those may differ only by degree."
        if len(pairs) > MOST_BLENDS_NAMED:
            pairs[MOST_BLENDS_NAMED - 1 :] = [f"{len(pairs) - MOST_BLENDS_NAMED + 1} more pairs"]
        blending = f"Some blend, with no gap shown between them: {'; '.join(pairs)}."
        if self.found.islands.max() == 0:
            return f"{blending} That joins all the kinds, so they may differ only by degree."
        return f"{blending} The rest have gaps between them."

    @property
    def coarser_count(self) -> int | None:
        """The number with the best score among those of up to two thirds as many kinds, if any was scored."""
        scores = {count: score for count, score in enumerate(self.found.scores, 2) if 3 * count <= 2 * self.count}
        return max(scores, key=lambda count: scores[count], default=None)

    def figures(self) -> dict[str, Figure]:
        """Return the chart of each number's score, or else of the evidence for the numbers that were tested."""
        if self.found.scores:
            return {"evidence": scores_chart(self.found.scores, self.count)}
        return {"evidence": evidence_chart(self.found.trials, self.count)} if self.found.trials else {}
