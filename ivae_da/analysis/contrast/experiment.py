"""Reading an experiment's groups, units and batches from the columns that the user names."""

import re
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ivae_da.analysis.contrast.design import Design, Names, group_means, numbered
from ivae_da.analysis.contrast.nouns import UNIT_NOUNS, noun_of
from ivae_da.data.columns import column, columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import one_spelling
from ivae_da.data.metadata import column_named, combined
from ivae_da.data.readers.table import to_number
from ivae_da.errors import UserError, listed
from ivae_da.files import shown
from ivae_da.settings import NONE

MOST_GROUPS = 50  # more names are refused, and more numbers are gathered in ranges
MOST_DOSES = 200  # for a line through more doses, they are gathered in `MOST_GROUPS` ranges, each at its mean
# Numbers that too few units share are gathered in up to `MOST_RANGES` ranges, with about `UNITS_PER_RANGE` units or
# more in each. So under six units give no ranges, and then only a line through the numbers can be tested.
MOST_RANGES = 4
UNITS_PER_RANGE = 3
CONTROL_NAMES = re.compile(
    r"(?i)(neg\w*[ _-]?)?(control|ctrl|wt|wild[ _-]?type|dmso|vehicle|untreated|mock|baseline|none)"
)


@dataclass(kw_only=True)
class Experiment:
    """The items that have a value in every column that was named, and their design.

    Attributes:
        rows: The rows of those items in the data.
        levels: The names of the groups, with the reference first.
        unit: The name of the column of units, or None if every item is a unit.
        batch: The name of the column of batches, or None.
        numbers: The value of each group, if the groups are a dose or three or more numbers. They are still tested as
            groups, unless the design has `doses`.
        cells: The items' cells under the key "by", and under "unit" and "batch" if there are such columns.
        notes: Sentences for the user on how the columns were read.
    """

    rows: Tensor
    design: Design
    levels: list[str]
    unit: str | None
    batch: str | None
    numbers: np.ndarray | None
    cells: dict[str, np.ndarray]
    notes: list[str]

    @property
    def compared(self) -> list[str]:
        """The groups that are compared with the reference. The highest dose stands for a line through the doses."""
        return self.levels[1:] if self.design.doses is None else self.levels[-1:]


def read_experiment(
    data: Dataset,
    by: str,
    unit: Names | None,
    batch: Names | None,
    reference: str | None,
    dose: bool | None,
    run_groups: str | None,
) -> Experiment:
    """Read the experiment from the data's columns, or raise `UserError` if they cannot be contrasted.

    Arguments:
        by: The column of the groups.
        unit: The columns of the units, or "none" if every item is one. By default they are those of `--groups`.
        batch: The columns of the batches, if there are any.
        reference: The group with which the others are compared. By default it is a control, or else the first.
        dose: True tests a line through the numbers in `by`, False takes them as names, and None as ordered groups.
        run_groups: The `--groups` with which the run was trained.
    """
    as_typed = column(data, by, "--by")
    cells = {"by": one_spelling(as_typed)}
    respelled = {f"{old!r} as {new!r}" for old, new in set(zip(as_typed, cells["by"])) if old != new and new}
    unit_name = _joined(unit)
    if unit is None:
        unit_name, cells["unit"] = _groups_as_units(data, run_groups)
    elif unit_name == NONE:
        unit_name = None
    else:
        cells["unit"] = _combined_cells(data, unit, "--unit")
    if batch is not None:
        cells["batch"] = _combined_cells(data, batch, "--batch")

    is_complete = np.all([values != "" for values in cells.values()], 0)
    if not is_complete.any():
        named = [repr(name) for name in (by, unit_name, _joined(batch)) if name]
        raise UserError(f"no item has a value in {' and '.join(named)}; fill the column")
    cells = {role: values[is_complete] for role, values in cells.items()}

    notes: list[str] = []
    levels, numbers = _ordered_levels(sorted(set(cells["by"])), by, reference, dose)
    if numbers is not None:
        if range_count := _range_count(cells, len(levels), is_line=bool(dose)):
            cells["by"], levels, numbers = _gather_in_ranges(cells["by"], range_count, is_line=bool(dose))
            notes.append(f"The values of {by} were gathered in {len(levels)} ranges of about equally many items.")
    elif dose is None and reference is None:
        notes += _why_no_trend(levels, by)
    if respelled:
        notes.append(f"In {by}, these were read as one group: {listed(sorted(respelled))}.")
    if not is_complete.all():
        notes.append(f"{(~is_complete).sum():,} items with an empty cell were left out.")

    group_of = {level: group for group, level in enumerate(levels)}
    groups = np.array([group_of[cell] for cell in cells["by"]])
    design = Design.of(groups, cells.get("unit"), cells.get("batch"), numbers if dose else None)
    rows = data.rows()[is_complete]
    if unit is None:
        _require_no_larger_unit(data, rows, design, unit_name or "")
    return Experiment(
        rows=rows,
        design=design,
        levels=levels,
        numbers=numbers,
        unit=unit_name,
        batch=_joined(batch),
        cells=cells,
        notes=notes,
    )


def _joined(names: Names | None) -> str | None:
    """Return the names as one text, with commas between them."""
    return names if names is None or isinstance(names, str) else ",".join(names)


def _combined_cells(data: Dataset, names: Names, flag: str) -> np.ndarray:
    """Return one cell for each item, which combines its cells in these columns. A column's name may hold a comma."""
    if isinstance(names, str):
        is_one_column = column_named(columns_of(data), names) is not None
        names = [names] if is_one_column else names.split(",")
    return combined([column(data, name.strip(), flag) for name in names or [""]])


def _groups_as_units(data: Dataset, run_groups: str | None) -> tuple[str, np.ndarray]:
    """Return the name and the cells of --groups. The identities of --same are no units, since one well has many."""
    if data.groups is not None and data.options.groups:
        names = combined([np.array(data.group_names, object)])
        return shown(data.options.groups), names[data.groups[data.rows()].numpy()]
    if run_groups and all(column_named(columns_of(data), name) is not None for name in run_groups.split(",")):
        return run_groups, _combined_cells(data, run_groups, "--groups")
    raise UserError(
        "say what was treated independently, such as a well or an animal, with --unit COLUMN (the columns are "
        f"{listed(list(columns_of(data)))}); or if each item was, pass --unit {NONE}"
    )


def _require_no_larger_unit(data: Dataset, rows: Tensor, design: Design, unit: str) -> None:
    """Refuse units that lie inside wells or animals which each had one treatment, as fields and tracks do."""
    for name, cells in columns_of(data).items():
        is_coordinate = re.search("(?i)row|col", name)  # `well_row` is a plate's row of wells, and no well
        if noun_of(name) not in UNIT_NOUNS or is_coordinate:
            continue
        larger = numbered(cells[rows.numpy()])
        # Combining two columns gives no new numbers just if each value of one lies in a single value of the other.
        holds_whole_units = larger.max() < numbered(larger, design.item_unit).max() == design.unit.max()
        lies_in_one_group = design.group.max() < numbered(larger, design.item_group).max() == larger.max()
        if holds_whole_units and lies_in_one_group:
            raise UserError(
                f"each {name} holds several of the groups {unit!r}, all treated alike; say what was treated "
                f"independently, with --unit {name} or --unit {unit}"
            )


def _ordered_levels(
    names: list[str], by: str, reference: str | None, dose: bool | None
) -> tuple[list[str], np.ndarray | None]:
    """Return the groups' names in order, and their values if they are a dose or are three or more numbers."""
    if len(names) < 2:
        raise UserError(f"every item has the value {names[0]!r}, and a contrast takes two or more groups")
    numbers = {name: to_number(name) for name in names}
    are_several_numbers = len(names) > 2 and np.isfinite(list(numbers.values())).all()
    if dose or (dose is None and reference is None and are_several_numbers):
        numbers |= {name: 0.0 for name in names if CONTROL_NAMES.fullmatch(name)}
        if not np.isfinite(list(numbers.values())).all() or reference is not None or len(set(numbers.values())) < 2:
            raise UserError(f"a dose takes different numbers in {by!r}, or a control for 0, and no --reference")
        rising = sorted(names, key=lambda name: numbers[name])
        return rising, np.array([numbers[name] for name in rising])
    if len(names) > MOST_GROUPS:
        raise UserError(f"{len(names):,} groups are over the limit of {MOST_GROUPS}; is this the column of the units?")
    if reference is not None:
        reference = _as_spelled_in(names, reference)
    return sorted(names, key=lambda name: (name != reference, not CONTROL_NAMES.fullmatch(name), _natural(name))), None


def _as_spelled_in(names: list[str], reference: str) -> str:
    """Return the name that `reference` stands for, whatever its case and spaces."""
    *spellings, wanted = one_spelling(np.array([*names, reference], object))
    if wanted not in spellings:
        raise UserError(f"unknown reference {reference!r}; choose from {listed(names)}")
    return names[spellings.index(wanted)]


def _natural(name: str) -> list[str | float]:
    """Return a key that sorts "line 2" before "line 10"."""
    pieces = re.split(r"((?:^-)?\d+(?:\.\d+)?)", name.casefold())  # numbers stand at the odd places
    return [float(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _why_no_trend(names: list[str], by: str) -> list[str]:
    """Return a note that names a cell which is no number, if most of the column's values are numbers."""
    words = [name for name in names if not np.isfinite(to_number(name))]
    is_mostly_numbers = len(names) > 2 and len(names) - len(words) >= max(2, len(words))
    if words and is_mostly_numbers:
        return [f"No trend in {by} was tested, since {words[0]!r} is no plain number."]
    return []


def _range_count(cells: dict[str, np.ndarray], value_count: int, is_line: bool) -> int:
    """Return in how many ranges the numbers are to be gathered, or 0 if each can be a group of its own."""
    if is_line:
        return MOST_GROUPS if value_count > MOST_DOSES else 0
    units = cells.get("unit", np.arange(len(cells["by"])))
    replicates = numbered(cells["by"], units).max() + 1
    ranges = min(MOST_RANGES, replicates // UNITS_PER_RANGE)
    needs_ranges = value_count > MOST_GROUPS or replicates < 2 * value_count
    return ranges if needs_ranges and ranges > 1 else 0


def _gather_in_ranges(cells: np.ndarray, count: int, is_line: bool) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Gather numbers in up to `count` ranges. Return the name of each item's range, and the ranges' names and means.

    Each range stands at the mean of its items, so that a line through the ranges keeps its slope.
    """
    values = np.nan_to_num(list(map(to_number, cells)))  # a control is 0
    edges = np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="lower")
    if np.mean(values == values.min()) >= 1 / (2 * count):
        edges[0] = values.min()  # many items at the lowest value are controls, which get a range of their own
    edges = edges.clip(max=np.unique(values)[-2])  # so that the highest range is never empty
    item_range = numbered(np.digitize(values, edges, right=True))
    means = group_means(values[:, None], item_range)[:, 0]
    levels = [_span(values[item_range == number]) for number in range(len(means))]
    if is_line or len(set(levels)) < len(levels):
        levels = [f"{mean:.10g}" for mean in means]
    return np.array(levels, object)[item_range], levels, means


def _span(values: np.ndarray) -> str:
    """Name a range by its ends, as in "1 to 3"."""
    low, high = f"{values.min():g}", f"{values.max():g}"
    return low if low == high else f"{low} to {high}"
