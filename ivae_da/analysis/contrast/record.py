"""All that a contrast holds, and its file."""

import base64
import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from ivae_da.analysis import Basis
from ivae_da.analysis.contrast.findings import Finding

KEPT_UNITS, PLOTTED = 2000, 6


@dataclass(repr=False, kw_only=True)
class Compared:
    """It holds all that it shows, so it stays as it was made.

    Attributes:
        findings: What the sentences tell.
        effects: A record for each latent and each group but the reference, largest findings first. `latent` is from 1.
        shares: The same for the share of each kind.
        p: Of the one test of whether the groups differ at all; NaN if none can be made.
        least_p: The smallest that `p` can be in this design.
        notes: What else to know before believing it.
        missed: For each group without a finding: what, how much and in which unit the design could have missed.
        close: For each group, what comes close to a finding.
        within: The groups that were compared with the reference within kinds.
        is_familywise: Whether the findings hold the chance of any false one, and not only their share.
        batches: How many there are, and how many of those hold more than one group.
        suspect: Without a batch, a column that is named like one, and whether each of its values lies in one group.
        advice: Reasons to ask again, each with the arguments to change; `reading` has the data options that it took.
        units: The table of the units, with a row for each in each of its groups.
        unit_means: Of the latents, in the same rows; as are `unit_shares`, of each kind, and the findings' `scores`.
        group_shares: Of each kind in each group, as the mean over its units.
        columns: Each item's group and batch, by the column's name and then by the item's.
        kinds: The digest of the kinds whose shares were tested.
        pictures: The mean of each of the `pictured` groups.
        galleries: Rows of small tiles: "kinds" has one for each kind, and a direction's column one for each end.
        erased: What --ignore has done to this comparison, in words, if it has taken any of it away.
        trends: Where the groups are numbers, which trend describes each thing that differs.
        unmeasured: The sentence that says that size was not measured, if it was not.
    """

    findings: list[Finding]
    effects: list[dict[str, Any]]
    shares: list[dict[str, Any]]
    p: float
    least_p: float
    notes: list[str]
    missed: dict[str, list[tuple[str, float, str]]]
    close: dict[str, list[str]]
    within: list[str]
    is_familywise: bool
    by: str
    unit: str | None
    batch: str | None
    noun: str
    only: list[str]
    is_paired: bool
    unit_count: int
    group_units: list[int]
    batches: tuple[int, int]
    suspect: tuple[str, bool] | None
    excluded: int
    scope: str
    advice: list[tuple[str, dict[str, Any]]]
    reading: dict[str, Any]
    levels: list[str]
    doses: list[float] | None
    units: dict[str, list[Any]]
    unit_means: dict[str, list[float]]
    unit_shares: list[list[float]]
    scores: dict[str, list[float]]
    group_shares: list[list[float]]
    columns: dict[str, dict[str, str]]
    kinds: str | None
    kind_names: list[str]
    pictures: np.ndarray | None
    pictured: list[str]
    galleries: dict[str, np.ndarray]
    basis: Basis | None
    erased: str
    trends: dict[str, str] = field(default_factory=dict)
    unmeasured: str = ""

    @property
    def groups(self) -> list[str]:
        """Those that are compared with the reference. A dose is told by its highest."""
        return self.levels[1:] if self.doses is None else self.levels[-1:]

    @property
    def share_columns(self) -> list[str]:
        return [f"share of {name} (%)" for name in self.kind_names]

    @property
    def leading(self) -> list[str]:
        return list(dict.fromkeys(each["name"] for each in self.effects))[:PLOTTED]

    def unit_table(self) -> pd.DataFrame:
        """What `units.csv` holds, and the charts show."""
        doses = {"dose": [self.doses[self.levels.index(each)] for each in self.units["group"]]} if self.doses else {}
        shares = dict(zip(self.share_columns, 100 * np.array(self.unit_shares)))
        return pd.DataFrame(self.units | self.unit_means | doses | shares | self.scores)

    def to_dict(self) -> dict[str, Any]:
        """What the report and the methods need, which is no unit's name. JSON has None for NaN."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self.units["group"]))[:KEPT_UNITS]).tolist()

        def kept(column: list[Any]) -> list[Any]:
            return [column[row] for row in rows]

        return vars(self) | {
            "findings": list(map(asdict, self.findings)),
            "basis": self.basis and vars(self.basis),
            "p": None if math.isnan(self.p) else self.p,
            "effects": _with_gaps(self.effects, None),
            "shares": _with_gaps(self.shares, None),
            "units": {name: kept(cells) for name, cells in self.units.items() if name in ("group", "pair")},
            "unit_means": {name: kept(self.unit_means[name]) for name in self.leading},
            "unit_shares": list(map(kept, self.unit_shares)),
            "scores": {name: kept(column) for name, column in self.scores.items()},
            "pictures": None if self.pictures is None else _packed(self.pictures),
            "galleries": {name: _packed(tiles) for name, tiles in self.galleries.items()},
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {name: _with_gaps(content[name], math.nan) for name in ("effects", "shares")}
        typed["findings"] = [Finding(**each) for each in content["findings"]]
        typed["pictures"] = content["pictures"] and _unpacked(*content["pictures"])
        typed["galleries"] = {name: _unpacked(*each) for name, each in content["galleries"].items()}
        typed["basis"] = content["basis"] and Basis(**content["basis"])
        typed["p"] = content["p"] or math.nan
        return cls(**content | typed)


def _with_gaps(records: list[dict[str, Any]], gap: float | None) -> list[dict[str, Any]]:
    return [{name: gap if each is None or each != each else each for name, each in row.items()} for row in records]


def _packed(pictures: np.ndarray) -> tuple[tuple[int, ...], str]:
    return pictures.shape, base64.b64encode(pictures.astype("<f4").tobytes()).decode()


def _unpacked(shape: list[int], packed: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(packed), "<f4").reshape(shape)
