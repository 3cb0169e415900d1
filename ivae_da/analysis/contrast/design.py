"""The design of an experiment as arrays: which items make a unit, and in which group and batch they lie.

A *unit* is what was treated independently, such as a well or an animal. A *group* is a treatment or a dose, and group 0
is the reference. A *batch* is what was processed together, such as a plate. A *part* is the items of one unit that
share a group and a batch. Most units are one part, but an animal that was imaged on three days is three.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ivae_da.data.copies import families

Names = str | Sequence[str]  # one name, several with commas between them, or a list
PAIRED_SHARE = 0.5  # a design is paired if at least this share of its units lie in several groups


class Shuffling(NamedTuple):
    """What a permutation test may shuffle. A *slot* is the parts of one unit that were assigned to a group together.

    Attributes:
        slot: The slot of each part.
        group: The group of each slot.
        stratum: The stratum of each slot, in rising order. Only slots of one stratum may swap their groups.
    """

    slot: np.ndarray
    group: np.ndarray
    stratum: np.ndarray


@dataclass
class Design:
    """The units, groups and batches of an experiment, all numbered from 0.

    Attributes:
        part: The part of each item, shaped (items,). Parts are in the order of their units.
        unit: The unit of each part, shaped (parts,).
        group: The group of each part, shaped (parts,).
        batch: The batch of each part, shaped (parts,).
        doses: The dose of each group, in rising order, if a line through the groups is tested. Otherwise None.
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
        """Build a design from the group, unit and batch of each item. Without `unit`, every item is a unit."""
        units = np.arange(len(group)) if unit is None else numbered(unit)
        batches = np.zeros(len(group), int) if batch is None else numbered(batch)
        part = numbered(units, group, batches)
        first = first_rows(part)
        return Design(part, units[first], group[first], batches[first], doses)

    @property
    def item_group(self) -> np.ndarray:
        """The group of each item."""
        return self.group[self.part]

    @property
    def item_unit(self) -> np.ndarray:
        """The unit of each item."""
        return self.unit[self.part]

    @property
    def item_batch(self) -> np.ndarray:
        """The batch of each item."""
        return self.batch[self.part]

    @property
    def items_per_part(self) -> np.ndarray:
        """The number of items in each part."""
        return np.bincount(self.part)

    @property
    def unit_table_row(self) -> np.ndarray:
        """The row of each item in the table of units, which has a row for every unit in each of its groups."""
        return numbered(self.unit, self.group)[self.part]

    @property
    def coding(self) -> np.ndarray:
        """The predictors of each group, shaped (groups, comparisons).

        There is an indicator for every group but the reference. Doses get one column instead, which runs from 0 to 1.
        """
        if self.doses is None:
            return np.eye(self.group.max() + 1)[:, 1:]
        return ((self.doses - self.doses[0]) / np.ptp(self.doses))[:, None]

    @property
    def groups_per_unit(self) -> np.ndarray:
        """The number of groups in which each unit lies."""
        return _distinct_counts(self.group, per=self.unit)

    @property
    def batches_per_unit(self) -> np.ndarray:
        """The number of batches in which each unit lies."""
        return _distinct_counts(self.batch, per=self.unit)

    @property
    def units_per_group(self) -> np.ndarray:
        """The number of units in each group."""
        return _distinct_counts(self.unit, per=self.group)

    @property
    def is_paired(self) -> bool:
        """Whether so many units lie in several groups that each is compared with itself."""
        return bool(np.mean(self.groups_per_unit > 1) >= PAIRED_SHARE)

    @property
    def batch_counts(self) -> tuple[int, int]:
        """The number of batches, and the number of batches that hold more than one group."""
        groups_per_batch = _distinct_counts(self.group, per=self.batch)
        return len(groups_per_batch), int((groups_per_batch > 1).sum())

    def shuffling(self) -> Shuffling:
        """Work out which assignments to groups could have been made otherwise.

        A unit that lies in several groups has them shuffled within itself. Any other unit swaps its group with the
        units of its batch, where batches that share a unit count as one.
        """
        batch_count = self.batch.max() + 1
        unit_nodes = batch_count + self.unit  # batches and units are the nodes of one graph, and parts are its edges
        linked_batches = families(self.batch, unit_nodes, unit_nodes.max() + 1)[self.batch]
        is_in_several_groups = self.groups_per_unit[self.unit] > 1
        stratum = numbered(np.where(is_in_several_groups, unit_nodes, linked_batches))
        slot = numbered(stratum, self.unit, self.group)
        first = first_rows(slot)
        return Shuffling(slot, self.group[first], stratum[first])

    @property
    def least_p(self) -> float:
        """The smallest p that shuffling can give: the share of all orders that leave the statistic as it is."""
        _, group, stratum = self.shuffling()
        if self.doses is None:
            slot_counts = sparse.coo_array((np.ones(len(group)), (group, stratum))).toarray()
            # Groups that have the same size in every stratum give the same statistic when they are swapped.
            alike_groups = np.array(list(Counter(map(bytes, slot_counts)).values()))
        else:
            slot_counts = np.bincount(numbered(stratum, group))
            alike_groups = np.ones(1)
        log_unchanged = _log_orders(slot_counts) + _log_orders(alike_groups)
        return min(1.0, math.exp(log_unchanged - _log_orders(np.bincount(stratum))))


def _log_orders(counts: np.ndarray) -> float:
    """Return the logarithm of the product of the factorials of `counts`."""
    return sum(math.lgamma(count + 1) for count in counts[counts > 1].tolist())


def _distinct_counts(labels: np.ndarray, per: np.ndarray) -> np.ndarray:
    """Count, for each number in `per`, the different `labels` that stand beside it."""
    return np.bincount(per[first_rows(numbered(per, labels))])


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Return the first row of each distinct code, in the order of the codes."""
    return np.unique(codes, return_index=True)[1]


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of the columns (N,) from 0, in sorted order, and return each row's number."""
    codes = np.zeros(len(columns[0]), np.int64)
    for cells in columns:
        distinct, places = np.unique(cells, return_inverse=True)
        codes = np.unique(codes * len(distinct) + places, return_inverse=True)[1]
    return codes


def summing_matrix(groups: np.ndarray) -> sparse.csr_array:
    """Return the matrix (G, N) that adds up the rows of each group, given the group (N,) of each row."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean (G, V) of `values` (N, V) in each of the `groups` (N,). An empty group gets 0."""
    return summing_matrix(groups) @ values / np.bincount(groups).clip(1)[:, None]


def centred_within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Subtract from each row of `values` (N, V) the mean of its group."""
    return values - group_means(values, groups)[groups]
