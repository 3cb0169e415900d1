"""The design of an experiment: which items make a unit, and which units are compared."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ivae_da.data.copies import families


@dataclass
class Design:
    """A *part* is the items of one unit that share a group and a batch. Most units are one part.

    Attributes:
        part: Each item's, from 0. Parts are in the order of their units.
        unit: Each part's, from 0; and so are its `group`, of which 0 is the reference, and its `batch`.
        doses: Each group's, in rising order, if they are a dose.
    """

    part: np.ndarray
    unit: np.ndarray
    group: np.ndarray
    batch: np.ndarray
    doses: np.ndarray | None = None

    @staticmethod
    def of(
        group: np.ndarray, unit: np.ndarray | None, batch: np.ndarray | None, doses: np.ndarray | None = None
    ) -> "Design":
        """From each item's group, unit and batch. Without units, each item is one."""
        units = np.arange(len(group)) if unit is None else numbered(unit)
        batches = np.zeros(len(group), int) if batch is None else numbered(batch)
        part = numbered(units, group, batches)
        first = np.unique(part, return_index=True)[1]
        return Design(part, units[first], group[first], batches[first], doses)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.part)

    @property
    def coding(self) -> np.ndarray:
        """A row for each group: which it is, but for the reference; or its dose, from 0 to 1."""
        if self.doses is None:
            return np.eye(self.group.max() + 1)[:, 1:]
        return ((self.doses - self.doses[0]) / np.ptp(self.doses))[:, None]

    def per_unit(self, labels: np.ndarray) -> np.ndarray:
        """How many different labels the parts of each unit have."""
        return np.bincount(self.unit[np.unique(numbered(self.unit, labels), return_index=True)[1]])

    @property
    def is_paired(self) -> bool:
        return bool(np.mean(self.per_unit(self.group) > 1) >= 0.5)

    @property
    def units_per_group(self) -> np.ndarray:
        return np.bincount(self.group[np.unique(numbered(self.unit, self.group), return_index=True)[1]])

    def shuffling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What could have been assigned otherwise: each part's slot, each slot's group, and each slot's rising stratum.

        A unit in several groups has them shuffled within itself. Others swap within the batches that units link.
        """
        batches = self.batch.max() + 1
        linked = families(self.batch, batches + self.unit, batches + self.unit.max() + 1)[self.batch]
        stratum = numbered(np.where(self.per_unit(self.group)[self.unit] > 1, batches + self.unit, linked))
        slot = numbered(stratum, self.unit, self.group)
        first = np.unique(slot, return_index=True)[1]
        return slot, self.group[first], stratum[first]

    @property
    def least_p(self) -> float:
        """The smallest p that shuffling can give. Groups of the same sizes give the same statistic when swapped."""
        _, group, stratum = self.shuffling()
        if self.doses is not None:
            cells, twins = np.bincount(numbered(stratum, group)), np.ones(1)
        else:
            cells = sparse.coo_array((np.ones(len(group)), (group, stratum))).toarray()
            twins = np.array(list(Counter(map(bytes, cells)).values()))
        return min(1.0, math.exp(_log_orders(cells) + _log_orders(twins) - _log_orders(np.bincount(stratum))))


def _log_orders(counts: np.ndarray) -> float:
    return sum(math.lgamma(count + 1) for count in counts[counts > 1].tolist())


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Each distinct combination, from 0."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        distinct, places = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(distinct) + places, return_inverse=True)[1]
    return codes


def summing(groups: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up the rows of each group."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return summing(groups) @ values / np.bincount(groups).clip(1)[:, None]


def within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - group_means(values, groups)[groups]
