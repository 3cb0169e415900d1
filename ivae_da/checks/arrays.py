"""Check the latents of any model, given as arrays: against other models' latents, and against true factors."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.checks.agreement import Section, correlation_lines, relation_lines, rows_needed
from ivae_da.checks.comparisons import blended
from ivae_da.checks.factors import MIN_ITEMS, disentanglement_lines, verdict_on
from ivae_da.checks.record import AGAINST, TRUTH, Check, Latent, Line
from ivae_da.checks.subject import MAX_LISTED, Codes, Evidence, Result
from ivae_da.checks.verdicts import decide
from ivae_da.data.metadata import as_measurement, typed
from ivae_da.data.readers.arrays import as_array, load_npy
from ivae_da.data.readers.table import NAME_COLUMNS, read_table, read_words, table_content
from ivae_da.errors import UserError, reading
from ivae_da.identify import intervals
from ivae_da.identify.agreement import as_columns, correlations, mcc, renumbered, standardised
from ivae_da.identify.factors import associate
from ivae_da.models.status import HIGH
from ivae_da.nn.families import Gaussian
from ivae_da.settings import DataOptions

Array = ArrayLike | str | Path  # values with a row for each item, or a .npy or .csv file of them

MOST_ITEMS = 20_000  # that are scored; more would only take longer
MOST_LATENTS = 1024
UNUSED_SPREAD = 0.05  # of the widest latent's. A narrower latent is inactive, unless it agrees with something


def check_latents(latents: Array, *others: Array, factors: Array | Mapping[str, ArrayLike] | None = None) -> Check:
    """Check any model's latents, and return the scores with their intervals, and each latent's status.

    All arrays must hold the same items in the same order. Give items that no model was trained on.

    Arguments:
        latents: The latents to check, shaped (N, n), or a .npy or .csv file of them.
        others: Other models' latents (N, m). Each gives the MCC and Eq. 8's linear relation, and together they decide
            the statuses. They should come from models that were trained on other items, from other weights.
        factors: The true factors (N, k), as an array, a file, a DataFrame or columns by name. A column of words is
            taken as classes. They give the MCC with the truth, and the scores of disentanglement.
    """
    if not others and factors is None:
        raise UserError("give something to check the latents against: a second model's latents, or the true factors")
    names = [_name_of(source, number) for number, source in enumerate((latents, *others), 1)]
    arrays = [_read_latents(source, name) for source, name in zip((latents, *others), names)]
    truth = {} if factors is None else _read_factors(factors)
    rows = _scored_rows(dict(zip(names, map(len, arrays))) | {f"factor {name}": len(truth[name]) for name in truth})
    ours, *theirs = (torch.from_numpy(array[rows]) for array in arrays)
    truth = {name: values[rows] for name, values in truth.items()}

    references = [ours, *theirs, *([_as_numbers(truth)] if truth else [])]
    is_active = [_is_active(z, [other for other in references if other is not z]) for z in (ours, *theirs)]
    found = Result()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a latent is constant")  # its status says so
        for number, (name, z) in enumerate(zip(names[1:], theirs), 1):
            found += _agreement(f"{AGAINST}{number}", f"Against {name}", ours[:, is_active[0]], z[:, is_active[number]])
        found += Result(evidence=_repetition(ours, theirs))
        if truth:
            found += _against_truth(ours, is_active[0], truth)

    check = Check(
        conclusion=_conclusion(names[0], len(rows), int((~is_active[0]).sum()), has_others=bool(others)),
        lines=found.lines,
        latents=_latents(ours, is_active[0], found.evidence),
        correlations=found.correlations,
        disjoint=bool(others),
        true_names=list(truth),
    )
    check.name_latents(found.matches)
    decide(check, found.evidence)
    return check


# Reading.


def _name_of(source: Array, number: int) -> str:
    return str(source) if isinstance(source, str | Path) else f"array {number}"


def _read_latents(source: Array, name: str) -> np.ndarray:
    """Return latents (N, n) as float64. A table's columns of words and of identifiers are left out."""
    with reading(name):
        if isinstance(source, str | Path):
            path = Path(source).expanduser()
            is_array = path.suffix.lower() == ".npy"
            source = load_npy(path) if is_array else read_table(table_content(path), DataOptions()).numbers
        z = as_columns(source)
        if z.shape[1] > MOST_LATENTS:
            raise UserError(f"it has {z.shape[1]:,} latents, and the limit is {MOST_LATENTS:,}; give the leading ones")
        if not np.ptp(z, axis=0).any():
            raise UserError("every latent is constant")
    return z


def _read_factors(source: Any) -> dict[str, np.ndarray]:
    """Return each factor (N,) that varies, by name, as numbers or as words. The items' names are left out."""
    with reading(source if isinstance(source, str | Path) else "factors"):
        if isinstance(source, str | Path):
            path = Path(source).expanduser()
            if path.suffix.lower() == ".npy":
                source = load_npy(path)
            else:
                source = {name: typed(cells) for name, cells in read_words(table_content(path)).items()}
        if not isinstance(source, Mapping | pd.DataFrame):
            array = np.atleast_1d(as_array(source))
            source = {f"factor {i + 1}": column for i, column in enumerate(array.reshape(len(array), -1).T)}
        factors = {}
        for name, values in source.items():
            column = as_measurement(values)
            if str(name).lower() in NAME_COLUMNS:
                continue
            is_missing = np.isnan(column) if column.dtype.kind == "f" else column == ""
            if column.ndim != 1 or is_missing.any():
                raise UserError(f"{name} must have one value for every item; fill its gaps, or leave those items out")
            if len(set(column.tolist())) > 1:
                factors[str(name)] = column
        if not factors:
            raise UserError("it has no factor that varies")
    return factors


def _scored_rows(lengths: dict[str, int]) -> np.ndarray:
    """Return the rows to score, in a random order, once each of the named arrays is known to have as many."""
    (first, count), *rest = lengths.items()
    for name, length in rest:
        if length != count:
            raise UserError(f"{first} has {count:,} rows, but {name} has {length:,}; give the same items in each")
    if count < rows_needed(1):
        raise UserError(f"{count} items are too few to check; it takes {rows_needed(1)}")
    return np.random.default_rng(0).permutation(count)[:MOST_ITEMS]


# Scoring.


def _as_numbers(factors: dict[str, np.ndarray]) -> Tensor:
    """Return the factors as one array (N, k), with words numbered in their sorted order."""
    columns = [values if values.dtype.kind == "f" else renumbered(values) for values in factors.values()]
    return torch.from_numpy(np.column_stack(columns).astype(np.float64))


def _is_active(z: Tensor, references: list[Tensor]) -> Tensor:
    """Say which latents (n,) are in use. Units are unknown, so a narrow one counts if any reference has it too."""
    best = abs(correlations(z.numpy(), torch.cat(references, 1).numpy())).max(1)
    return (z.std(0) > UNUSED_SPREAD * z.std(0).max()) | torch.from_numpy(best >= HIGH)


def _with_control(z: Tensor) -> Codes:
    """Return latents (N, n) beside a random rotation of them, which holds the same information in other axes."""
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(z.shape[1], z.shape[1])))
    return {"value": z, "mixed": torch.from_numpy(standardised(z.numpy()) @ rotation)}


def _agreement(prefix: str, title: str, ours: Tensor, theirs: Tensor) -> Result:
    """Return the lines on the MCC and on Eq. 8, for the statistics z and z^2 of a Gaussian prior."""
    section, codes = Section(prefix, title, len(ours)), _with_control(ours)
    others = dict.fromkeys(codes, theirs)
    relation = Result(relation_lines(section, Gaussian(), codes, others))
    return correlation_lines(section, "", "the given axes", codes, others) + relation


def _repetition(ours: Tensor, theirs: list[Tensor]) -> Evidence:
    """Score each latent by its mean correlation with its matches in the other models."""
    if not theirs or len(ours) < rows_needed(ours.shape[1]):
        return Evidence()
    agreements = [mcc(ours, z) for z in theirs]
    scores = np.mean([agreement.per_latent for agreement in agreements], 0).tolist()
    blends = {i: {other for agreement in agreements for other in blended(agreement, i)} for i in range(len(scores))}
    return Evidence(reproduces=dict(enumerate(scores)), blends=blends)


def _against_truth(z: Tensor, is_active: Tensor, factors: dict[str, np.ndarray]) -> Result:
    """Compare latents (N, n) with the true factors, each shaped (N,)."""
    truth = _as_numbers(factors)
    result = _agreement("truth", TRUTH, z[:, is_active], truth)
    if len(z) >= MIN_ITEMS:
        scored = z.std(0).argsort(descending=True, stable=True)[:MAX_LISTED].sort().values
        control = _with_control(z[:, scored[is_active[scored]]])["mixed"]
        result += Result(disentanglement_lines({"value": z[:, scored], "mixed": control}, truth))

    associations = associate(z, factors)
    lines = []
    for found in associations:
        line = Line(f"true.{found.factor}", "The true factors", found.factor, verdict_on(found), items=found.items)
        if found.latent is not None:
            line.value, line.interval = found.strength, intervals.of_correlation(found.strength, found.items)
        lines.append(line)
    agreement = mcc(z, truth)
    recovers = {int(i): float(agreement.per_latent[i]) for i in np.flatnonzero(agreement.matches >= 0)}
    return result + Result(lines, Evidence(recovers=recovers), [found.match for found in associations if found.match])


def _latents(z: Tensor, is_active: Tensor, evidence: Evidence) -> list[Latent]:
    return [
        Latent(i, spread, bool(is_active[i]), None, evidence.reproduces.get(i), evidence.recovers.get(i))
        for i, spread in enumerate(z.std(0).tolist())
    ]


def _conclusion(name: str, items: int, narrow: int, has_others: bool) -> str:
    sentences = [
        f"The scores are those of {name}, on {items:,} items. The control, mixed, is a random rotation of its latents, "
        "so a score that the control reaches too says nothing about their axes."
    ]
    if narrow:
        sentences.append(f"The MCC and Eq. 8 leave out inactive latents, of which there are {narrow}.")
    if has_others:
        sentences.append("A latent that reproduces means something only if the models learned from different items.")
    else:
        sentences.append("The latents are untested, since there is no second model to compare them with.")
    return " ".join(sentences)
