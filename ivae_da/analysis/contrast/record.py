"""All that a contrast holds, and how it is stored as JSON."""

import base64
import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from ivae_da.analysis import Basis
from ivae_da.analysis.contrast.findings import Finding
from ivae_da.analysis.contrast.nouns import is_labware

KEPT_UNITS = 2000  # the most rows of the table of units that a run keeps; of more it keeps a random sample
DRAWN_EFFECTS = "drawn effects"  # the key of that gallery
PLOTTED = 6  # the most latents or findings that get a chart


def differing_groups(findings: list[Finding]) -> list[str]:
    """Return the first few groups that have a finding. The mean difference of any other group may be only chance."""
    return list(dict.fromkeys(finding.group for finding in findings))[:PLOTTED]


@dataclass(repr=False, kw_only=True)
class Compared:
    """The numbers and pictures of a contrast. It holds all that it shows, so it never needs the data again.

    Attributes:
        findings: The differences that the sentences tell.
        effects: A record for each latent and each group but the reference, in standard deviations. Those with a q
            under 0.05 come first, the largest at the top. `latent` counts from 1.
        shares: The same records for the share of each kind.
        p: The p of the one test of whether the groups differ at all, or NaN if none can be made.
        least_p: The smallest that `p` can be in this design.
        notes: Sentences on what else to know before believing the result.
        missed: For each group without a finding, the differences that the design could have missed: what, how much,
            and in which unit.
        close: For each group, the names of what comes close to a finding.
        within: The groups that were compared with the reference within kinds.
        is_familywise: Whether the findings limit the chance of any false one, with one finding for each cause. If not,
            they limit only the share of false ones, and each group's latents are one finding, led by the largest.
        by: The column of the groups.
        unit: The column of the units, or None if every item is a unit.
        batch: The column of the batches, or None.
        noun: What the items are called, in the plural.
        only: The latents and roles that were chosen for testing beforehand. It is empty if all were tested.
        is_paired: Whether each unit was compared with itself.
        unit_count: The number of units, and `group_units` their number in each group.
        batches: The number of batches, and the number of those that hold more than one group.
        suspect: Without a batch, a column that is named like one, and whether each of its values lies in one group.
        excluded: The number of items that the user left out. `excluded_for` counts their reasons, if those are known.
        scope: Sentences on what was not tested, such as position.
        advice: Reasons to ask again, each with the arguments to change.
        reading: The options of reading the data that were not the run's own, which asking again would need too.
        levels: The names of the groups, with the reference first.
        doses: The dose of each group, if a line through them was tested.
        units: The first columns of the table of units, which has a row for every unit in each of its groups.
        unit_means: The mean of each latent in those rows, in standard deviations, by the latent's name.
        unit_shares: The share of each kind in those rows.
        scores: The value of each finding in those rows, by the finding's `column`.
        group_shares: For each group, the share of each kind, as the mean over the group's units.
        columns: Each item's group, batch and well, by the column's name and then by the item's.
        kinds: The digest of the kinds whose shares were tested, and `kind_names` their names.
        pictures: The mean picture of each of the `pictured` groups, shaped (groups, C, H, W).
        galleries: Tiles shaped (rows, columns, C, H, W). The key "kinds" has a row for each kind, and the column of a
            direction has a row for each of its ends. `DRAWN_EFFECTS` has a row of real items of the reference, and a
            row of their edits for each of the `differing_groups`.
        basis: What the contrast was computed from, if that is known.
        erased: Sentences on what --ignore has erased of this difference, if anything.
        trends: Where the groups are numbers, the trend that describes each quantity that differs.
        unmeasured: The sentence which says that size was not measured, if it was not.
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
    excluded_for: dict[str, int] = field(default_factory=dict)

    @property
    def groups(self) -> list[str]:
        """The groups that are compared with the reference. The highest dose stands for a line through the doses."""
        return self.levels[1:] if self.doses is None else self.levels[-1:]

    @property
    def share_columns(self) -> list[str]:
        """The names of the kinds' columns in the table of units."""
        return [f"share of {name} (%)" for name in self.kind_names]

    @property
    def leading(self) -> list[str]:
        """The names of the first few latents of `effects`."""
        return list(dict.fromkeys(record["name"] for record in self.effects))[:PLOTTED]

    def unit_table(self) -> pd.DataFrame:
        """Return the table that `units.csv` holds and the charts show, with a row for every unit in each group."""
        columns: dict[str, Any] = self.units | self.unit_means
        if self.doses:
            columns["dose"] = [self.doses[self.levels.index(group)] for group in self.units["group"]]
        columns |= dict(zip(self.share_columns, 100 * np.array(self.unit_shares)))
        return pd.DataFrame(columns | self.scores)

    def to_dict(self) -> dict[str, Any]:
        """Return what the report and the methods need, ready for JSON, in which NaN becomes None.

        A run is passed on, so only labware such as wells keeps its names. Other units, such as patients, are numbered.
        """
        units = {name: cells for name, cells in self.units.items() if name in ("unit", "group", "pair")}
        if "unit" in units and not (self.unit and is_labware(self.unit)):
            units["unit"] = (pd.factorize(pd.Series(units["unit"]))[0] + 1).tolist()
        rows = np.sort(np.random.default_rng(0).permutation(len(self.units["group"]))[:KEPT_UNITS]).tolist()

        def sampled(column: list[Any]) -> list[Any]:
            return [column[row] for row in rows]

        return vars(self) | {
            "findings": [asdict(finding) for finding in self.findings],
            "basis": None if self.basis is None else vars(self.basis),
            "p": None if math.isnan(self.p) else self.p,
            "effects": _with_missing_as(None, self.effects),
            "shares": _with_missing_as(None, self.shares),
            "units": {name: sampled(cells) for name, cells in units.items()},
            "unit_means": {name: sampled(self.unit_means[name]) for name in self.leading},
            "unit_shares": [sampled(column) for column in self.unit_shares],
            "scores": {name: sampled(column) for name, column in self.scores.items()},
            "pictures": None if self.pictures is None else _packed(self.pictures),
            "galleries": {name: _packed(tiles) for name, tiles in self.galleries.items()},
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Rebuild a contrast from what `to_dict` gave."""
        converted: dict[str, Any] = {
            "findings": [Finding(**fields) for fields in content["findings"]],
            "basis": Basis(**content["basis"]) if content["basis"] else None,
            "p": math.nan if content["p"] is None else content["p"],
            "effects": _with_missing_as(math.nan, content["effects"]),
            "shares": _with_missing_as(math.nan, content["shares"]),
            "pictures": _unpacked(*content["pictures"]) if content["pictures"] else None,
            "galleries": {name: _unpacked(*packed) for name, packed in content["galleries"].items()},
        }
        return cls(**(content | converted))


def _with_missing_as(missing: float | None, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the records with `missing` in place of every None and every NaN."""

    def is_missing(value: Any) -> bool:
        return value is None or (isinstance(value, float) and math.isnan(value))

    return [{name: missing if is_missing(value) else value for name, value in record.items()} for record in records]


def _packed(pictures: np.ndarray) -> tuple[tuple[int, ...], str]:
    """Return the shape of an array, and its values as little-endian float32 in base64."""
    return pictures.shape, base64.b64encode(pictures.astype("<f4").tobytes()).decode()


def _unpacked(shape: list[int], packed: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(packed), "<f4").reshape(shape)
