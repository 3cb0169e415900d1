"""The rows of a contrast's tables: one for each latent, for each kind's share, and for each unit."""

from typing import Any

import numpy as np
import pandas as pd

from ivae_da.analysis.contrast.design import Design, first_rows, group_means
from ivae_da.analysis.contrast.experiment import Experiment
from ivae_da.analysis.contrast.findings import Finding
from ivae_da.analysis.contrast.screening import Screen
from ivae_da.analysis.contrast.testing import ALPHA

Record = dict[str, Any]


class Records:
    """The rows of `effects.csv` and `shares.csv`. The latents of the `findings` must still count as in the screen."""

    def __init__(self, screen: Screen, experiment: Experiment, findings: list[Finding]) -> None:
        self.screen = screen
        self.levels = experiment.levels
        self.groups = experiment.compared
        self.q = screen.effects.q
        self.finding_numbers: dict[tuple[str, int], int] = {}  # by the group and the screen's column
        for finding in findings:
            columns = finding.latents + finding.along
            if finding.kind is not None:
                columns.append(screen.latent_count + finding.kind)
            for column in columns:
                self.finding_numbers[finding.group, column] = finding.number

    def of_latents(self, table: pd.DataFrame) -> list[Record]:
        """Return a record for each group and each latent of `table`, with the effect in standard deviations."""
        records = [
            {
                "latent": latent.Index + 1,
                "name": latent.name,
                **self._test(comparison, column, scale=1 / float(self.screen.spreads[comparison, column])),
                "origin": latent.origin,
                **self._verdict(comparison, column),
            }
            for comparison in range(len(self.groups))
            for column, latent in enumerate(table.itertuples())
        ]
        return sorted(records, key=_rank)

    def of_shares(self, kind_names: list[str], group_shares: np.ndarray) -> list[Record]:
        """Return a record for each group and each kind, given the share (groups, kinds) of each kind in each group."""
        records = [
            {
                "kind": kind,
                "name": name,
                **self._test(comparison, self.screen.latent_count + kind),
                "share_in_group": float(group_shares[self.levels.index(group), kind]),
                "share_in_reference": float(group_shares[0, kind]),
                **self._verdict(comparison, self.screen.latent_count + kind),
            }
            for comparison, group in enumerate(self.groups)
            for kind, name in enumerate(kind_names)
        ]
        return sorted(records, key=_rank)

    def _test(self, comparison: int, column: int, scale: float = 1.0) -> Record:
        effect, low, high = self.screen.effects.interval(comparison, column, scale)
        return {
            "effect": effect,
            "low": low,
            "high": high,
            "p": float(self.screen.effects.p[comparison, column]),
            "q": float(self.q[comparison, column]),
            "group": self.groups[comparison],
            "reference": self.levels[0],
        }

    def _verdict(self, comparison: int, column: int) -> Record:
        return {
            "corrected_p": float(self.screen.corrected[comparison, column]),
            "finding": self.finding_numbers.get((self.groups[comparison], column), ""),
        }


def _rank(record: Record) -> tuple[float, float]:
    """Return a key that puts significant effects first, by their size, then the others by p, and the untested last.

    The significant ones are not ordered by p, since the surest are only those in which the units happen to vary least.
    """
    p = 0 if record["q"] < ALPHA else np.nan_to_num(record["p"], nan=2)
    return p, -np.nan_to_num(abs(record["effect"]))


def unit_columns(experiment: Experiment, item_names: list[str]) -> dict[str, list[Any]]:
    """Return the columns that say what each row of the table of units is: its unit, group, count of items and pair."""
    design = experiment.design
    first = first_rows(design.unit_table_row)
    unit_names = experiment.cells.get("unit", np.array(item_names, object))
    columns = {
        "unit": unit_names[first].tolist(),
        "group": experiment.cells["by"][first].tolist(),
        "items": np.bincount(design.unit_table_row).tolist(),
    }
    if design.is_paired:
        columns["pair"] = design.item_unit[first].tolist()
    return columns


def unit_means(latents: np.ndarray, names: list[str], design: Design) -> dict[str, list[float]]:
    """Return, by name, the mean of each of the standardised `latents` (items, n) in each row of the table of units."""
    standardised = (latents - latents.mean(0)) / latents.std(0).clip(1e-30)
    return dict(zip(names, group_means(standardised, design.unit_table_row).T.tolist()))


def kind_shares(members: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the kinds' shares in the table of units (rows, kinds), and their means in each group (groups, kinds)."""
    unit_shares = group_means(members, design.unit_table_row)
    row_groups = design.item_group[first_rows(design.unit_table_row)]
    return unit_shares, group_means(unit_shares, row_groups)
