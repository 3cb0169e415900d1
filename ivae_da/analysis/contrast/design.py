"""The design of an experiment: which items make a unit and which are compared, from the columns that the user names."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from torch import Tensor

from ivae_da.analysis.contrast.nouns import TREATED, thing
from ivae_da.data.columns import column, columns_of
from ivae_da.data.copies import families
from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import one_spelling
from ivae_da.data.metadata import column_named, combined
from ivae_da.data.readers.table import to_number
from ivae_da.errors import UserError, listed
from ivae_da.files import shown
from ivae_da.settings import NONE

MOST_GROUPS, MOST_DOSES = 50, 200
RANGES, UNITS_A_RANGE = 4, 3  # for numbers that too few units share
CONTROLS = re.compile(r"(?i)(neg\w*[ _-]?)?(control|ctrl|wt|wild[ _-]?type|dmso|vehicle|untreated|mock|baseline|none)")
Names = str | Sequence[str]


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
    def dots(self) -> np.ndarray:
        """Each item's row in the table of units, which has one for every unit in each of its groups."""
        return numbered(self.unit, self.group)[self.part]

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

    @property
    def batch_counts(self) -> tuple[int, int]:
        """Of all, and of those that hold more than one group."""
        groups = np.bincount(self.batch[np.unique(numbered(self.batch, self.group), return_index=True)[1]])
        return len(groups), int((groups > 1).sum())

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
    for cells in columns:
        distinct, places = np.unique(cells, return_inverse=True)
        codes = np.unique(codes * len(distinct) + places, return_inverse=True)[1]
    return codes


def summing(groups: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up the rows of each group."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return summing(groups) @ values / np.bincount(groups).clip(1)[:, None]


def within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - group_means(values, groups)[groups]


@dataclass(kw_only=True)
class Experiment:
    """The items that have a value in every column, with those values.

    Attributes:
        levels: The groups' names, with the reference first.
        unit: What the units are called, or None if each item is one; and so is `batch`.
        numbers: The groups' values, if they are three or more numbers. They are tested as groups unless `plan.doses`.
        cells: Each item's value under "by", and under "unit" and "batch" where there are such.
    """

    rows: Tensor
    plan: Design
    levels: list[str]
    unit: str | None
    batch: str | None
    numbers: np.ndarray | None
    cells: dict[str, np.ndarray]
    notes: list[str]

    @property
    def item_groups(self) -> np.ndarray:
        return self.plan.group[self.plan.part]

    @property
    def compared(self) -> list[str]:
        """The groups that are compared with the reference. A line through doses is told by its highest."""
        return self.levels[1:] if self.plan.doses is None else self.levels[-1:]


def experiment_of(
    data: Dataset,
    by: str,
    unit: Names | None,
    batch: Names | None,
    reference: str | None,
    dose: bool | None,
    run_groups: str | None,
) -> Experiment:
    """Without `unit`, the groups that the run held out whole are the units."""
    typed = column(data, by, "--by")
    cells = {"by": one_spelling(typed)}
    unit_name = _name(unit)
    if unit is None:
        unit_name, cells["unit"] = _groups_as_units(data, run_groups)
    elif unit_name != NONE:
        cells["unit"] = _columns(data, unit, "--unit")
    if batch is not None:
        cells["batch"] = _columns(data, batch, "--batch")
    known = np.all([each != "" for each in cells.values()], 0)
    if not known.any():
        named = filter(None, [by, "unit" in cells and unit_name, _name(batch)])
        raise UserError(f"no item has a value in {' and '.join(map(repr, named))}; fill the column")
    respelled = {f"{old!r} as {new!r}" for old, new in set(zip(typed, cells["by"])) if old != new and new}
    cells = {role: each[known] for role, each in cells.items()}
    notes: list[str] = []
    levels, numbers = _levels(sorted(set(cells["by"])), by, reference, dose)
    if numbers is not None and (ranges := _ranges_for(cells, len(levels), bool(dose))):
        cells["by"], levels, numbers = _in_ranges(cells["by"], ranges, bool(dose))
        notes = [f"The values of {by} were gathered in {len(levels)} ranges of about equally many items."]
    elif numbers is None and dose is None and reference is None:
        notes = _why_no_trend(levels, by)
    places = {level: place for place, level in enumerate(levels)}
    group = np.array([places[cell] for cell in cells["by"]])
    plan = Design.of(group, cells.get("unit"), cells.get("batch"), numbers if dose else None)
    if unit is None:
        _require_no_larger_unit(data, known, plan, unit_name or "")
    unit_name = unit_name if "unit" in cells else None
    notes += [f"In {by}, these were read as one group: {listed(sorted(respelled))}."] if respelled else []
    notes += [f"{(~known).sum():,} items with an empty cell were left out."] if not known.all() else []
    return Experiment(
        rows=data.rows()[known],
        plan=plan,
        levels=levels,
        numbers=numbers,
        unit=unit_name,
        batch=_name(batch),
        cells=cells,
        notes=notes,
    )


def _name(names: Names | None) -> str | None:
    return names if names is None or isinstance(names, str) else ",".join(names)


def _columns(data: Dataset, names: Names, flag: str) -> np.ndarray:
    if isinstance(names, str):
        names = [names] if column_named(columns_of(data), names) is not None else names.split(",")
    return combined([column(data, name.strip(), flag) for name in names or [""]])


def _groups_as_units(data: Dataset, run_groups: str | None) -> tuple[str, np.ndarray]:
    """Return the name and the cells of --groups. The identities of --same are no units, since one well has many."""
    if data.groups is not None and data.options.groups:
        names = combined([np.array(data.group_names, object)])
        return shown(data.options.groups), names[data.groups[data.rows()].numpy()]
    if run_groups and all(column_named(columns_of(data), name) is not None for name in run_groups.split(",")):
        return run_groups, _columns(data, run_groups, "--groups")
    raise UserError(
        "say what was treated independently, such as a well or an animal, with --unit COLUMN (the columns are "
        f"{listed(list(columns_of(data)))}); or if each item was, pass --unit {NONE}"
    )


def _require_no_larger_unit(data: Dataset, known: np.ndarray, plan: Design, unit: str) -> None:
    """Refuse groups that lie inside wells or animals which each had one treatment, as fields and tracks do."""
    for name, cells in columns_of(data).items():
        is_coordinate = re.search("(?i)row|col", name)  # `well_row` is a plate's row of wells, and no well
        if thing(name) in TREATED and not is_coordinate:
            values = numbered(cells[data.rows().numpy()][known])
            holds_units = values.max() < numbered(values, plan.unit[plan.part]).max() == plan.unit.max()
            if holds_units and plan.group.max() < numbered(values, plan.group[plan.part]).max() == values.max():
                raise UserError(
                    f"each {name} holds several of the groups {unit!r}, all treated alike; say what was treated "
                    f"independently, with --unit {name} or --unit {unit}"
                )


def _levels(names: list[str], by: str, reference: str | None, dose: bool | None) -> tuple[list[str], np.ndarray | None]:
    """Return the groups in order; and their values, if they are a dose or are three or more numbers."""
    if len(names) < 2:
        raise UserError(f"every item has the value {names[0]!r}, and a contrast takes two or more groups")
    numbers = {name: to_number(name) for name in names}
    if dose or (dose is None and reference is None and len(names) > 2 and np.isfinite(list(numbers.values())).all()):
        numbers |= {name: 0.0 for name in names if CONTROLS.fullmatch(name)}
        if not np.isfinite(list(numbers.values())).all() or reference is not None or len(set(numbers.values())) < 2:
            raise UserError(f"a dose takes different numbers in {by!r}, or a control for 0, and no --reference")
        names.sort(key=numbers.__getitem__)
        return names, np.array([numbers[name] for name in names])
    if len(names) > MOST_GROUPS:
        raise UserError(f"{len(names):,} groups are over the limit of {MOST_GROUPS}; is this the column of the units?")
    if reference is not None:
        *spelled, asked = one_spelling(np.array([*names, reference], object))
        if asked not in spelled:
            raise UserError(f"unknown reference {reference!r}; choose from {listed(names)}")
        reference = names[spelled.index(asked)]

    def place(name: str) -> tuple:
        parts = re.split(r"((?:^-)?\d+(?:\.\d+)?)", name.casefold())  # numbers stand at the odd places
        in_order = [float(part) if i % 2 else part for i, part in enumerate(parts)]
        return name != reference, not CONTROLS.fullmatch(name), in_order

    return sorted(names, key=place), None


def _why_no_trend(names: list[str], by: str) -> list[str]:
    """Name a cell that keeps a column of numbers from being one."""
    odd = [name for name in names if not np.isfinite(to_number(name))]
    is_nearly_numbers = len(names) - len(odd) >= max(2, len(odd)) and len(names) > 2
    return [f"No trend in {by} was tested, since {odd[0]!r} is no plain number."] if odd and is_nearly_numbers else []


def _ranges_for(cells: dict[str, np.ndarray], values: int, is_line: bool) -> int:
    """Return in how many ranges the numbers are to be gathered, or 0 if each can stand alone."""
    if is_line:
        return MOST_GROUPS if values > MOST_DOSES else 0
    parts = numbered(cells["by"], cells.get("unit", np.arange(len(cells["by"])))).max() + 1
    ranges = min(RANGES, parts // UNITS_A_RANGE)
    return ranges if ranges > 1 and (values > MOST_GROUPS or parts < 2 * values) else 0


def _in_ranges(cells: np.ndarray, count: int, is_line: bool) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return each item's range, their names and their means. A line through the means has the slope that it had."""
    values = np.nan_to_num(list(map(to_number, cells)))  # a control is 0
    edges = np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="lower")
    edges[0] = values.min() if np.mean(values == values.min()) >= 1 / (2 * count) else edges[0]  # controls stay apart
    ranges = numbered(np.digitize(values, edges.clip(max=np.unique(values)[-2]), right=True))
    means = group_means(values[:, None], ranges)[:, 0]
    ends = [(values[ranges == each].min(), values[ranges == each].max()) for each in range(len(means))]
    spans = [" to ".join(dict.fromkeys(f"{end:g}" for end in both)) for both in ends]
    levels = [f"{mean:.10g}" for mean in means] if is_line or len(set(spans)) < len(spans) else spans
    return np.array(levels, object)[ranges], levels, means
