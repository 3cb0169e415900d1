"""The fitted kinds, as a run keeps them, and the sentences that describe them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.torch
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.errors import in_prose
from ivae_da.figures.plots import evidence_chart
from ivae_da.identify.clustering import MAX_VALLEY, MIN_REPEATS, Mixture, Trial
from ivae_da.models.latents import renamed
from ivae_da.store import parse_names
from ivae_da.store.folder import KINDS_FILE

MIXTURE_TENSORS = ("means", "whiteners", "shares", "owners", "calibration")
LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header, in this many bytes


@dataclass(kw_only=True)
class Kinds:
    """K kinds (clusters) of item, numbered from 0 for the largest.

    Attributes:
        found: The mixture that gives a point its kind, with the evidence for the number of kinds.
        matrix: The map (n, D) from latents to the points that were clustered.
        centres: Each kind's mean latents, shaped (K, n).
        stds: Each kind's standard deviations of the latents, shaped (K, n).
        shares: Each kind's share of the items that they were fitted on.
        size: Whether the latents of size counted.
        pose: Whether the latents of position and angle counted.
        given_names: The names that the user gave, by kind.
        excluded: The names of the items that they were fitted without.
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
        return hashlib.sha256(self.found.means.numpy().tobytes()).hexdigest()[:16]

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
        """Return the same kinds with these names changed. None takes a name away."""
        defaults = replace(self, given_names={}).names
        return replace(self, given_names=renamed(self.given_names, names, defaults, "kinds"))

    def has_left_out(self, data: Dataset) -> bool:
        """Return whether the kinds were fitted without just those items that `data` excludes."""
        present = set(map(data.item_name, range(len(data))))
        return set(data.excluded_names()) == set(self.excluded) & present

    def assign(self, z: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the kind (N,) of each row of latents (N, n), and the confidence (N,) in it."""
        return self.found.assign((z @ self.matrix).numpy())

    def to_bytes(self) -> bytes:
        """Return the content of `kinds.safetensors`."""
        values = {"matrix": self.matrix, "centres": self.centres, "stds": self.stds}
        values |= {name: getattr(self.found, name) for name in MIXTURE_TENSORS}
        tensors = {name: value.contiguous() for name, value in values.items() if value is not None}
        about = {name: getattr(self, name) for name in ("shares", "size", "pose", "given_names", "excluded")}
        about["found"] = {"trials": self.found.trials, "was_given": self.found.was_given}
        return safetensors.torch.save(tensors, {"about": json.dumps(about)})

    @staticmethod
    def from_bytes(content: bytes) -> "Kinds":
        """Read what `to_bytes` wrote."""
        tensors: dict[str, Any] = safetensors.torch.load(content)
        about = json.loads(_metadata_of(content)["about"])
        found = about.pop("found") | {name: tensors.pop(name) for name in MIXTURE_TENSORS if name in tensors}
        found["trials"] = [Trial(*values) for values in found["trials"]]
        about["given_names"] = parse_names(about["given_names"])
        return Kinds(found=Mixture(**found), **tensors, **about)

    def __str__(self) -> str:
        return f"{self.in_brief(self.shares)} {self.evidence}".strip()

    def in_brief(self, shares: Sequence[float]) -> str:
        """Return one sentence that lists the kinds with these shares."""
        if self.count == 1:
            return "One kind, as asked." if self.found.was_given else "The items form a continuum, with no clear kinds."
        listing = in_prose([f"{name} ({share:.0%})" for name, share in zip(self.names, shares)])
        as_asked = ", as asked" if self.found.was_given else ""
        return f"There are {self.count} kinds{as_asked}: {listing}."

    @property
    def evidence(self) -> str:
        """The sentences that say whether the kinds repeat, and whether there are gaps between them."""
        if self.count == 1:
            return "" if self.found.was_given else "No division of them both repeats and has gaps between its parts."
        sentences = [f"They were fitted without {len(self.excluded):,} excluded items."] if self.excluded else []
        trial = self.found.trial
        if trial is None:
            return " ".join([*sentences, "There are too few items to test them."])
        sentences.append(f"Found twice, in separate halves of the items, they agree on {trial.repeats:.0%}.")
        if not self.has_gaps:
            return " ".join([*sentences, "There is no gap between some of them, so those are slices of a continuum."])
        sentences.append("There are gaps between them.")
        finer = [
            other.kinds for other in self.found.trials if other.kinds > self.count and other.repeats >= MIN_REPEATS
        ]
        if finer:
            sentences.append(f"A division into {max(finer)} repeats too, but has no gaps between some of its parts.")
        return " ".join(sentences)

    def figures(self) -> dict[str, Figure]:
        """Return the chart of the evidence for each number of kinds, if any number was tested."""
        return {"evidence": evidence_chart(self.found.trials, self.count)} if self.found.trials else {}


def _metadata_of(content: bytes) -> dict[str, str]:
    """Return the text in the header of a safetensors file. The library gives it for a path, but not for bytes."""
    length = int.from_bytes(content[:LENGTH_BYTES], "little")
    return json.loads(content[LENGTH_BYTES : LENGTH_BYTES + length])["__metadata__"]
