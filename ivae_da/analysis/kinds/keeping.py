"""Read a run's kinds, decide when to fit new ones, and replace them without losing their names."""

from pathlib import Path

from ivae_da.analysis.kinds.fitting import fit_kinds
from ivae_da.analysis.kinds.record import Kinds
from ivae_da.analysis.kinds.sorting import SAVED_FILES
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.files import write_result
from ivae_da.store import BaseRun
from ivae_da.store.folder import EARLIER_KINDS_PATTERN, KINDS_FILE


def kept_kinds(run: BaseRun, **inputs: object) -> Kinds | None:
    """Return the run's kinds, if it has any that were fitted with the given `count`, `size` and `pose`."""
    return run.results.get(KINDS_FILE, Kinds.from_bytes, **inputs)


def earlier_kinds(run: BaseRun, back: int) -> Kinds:
    """Return the kinds that the run had before the last `back` replacements."""
    stored = [run.results.get(name, Kinds.from_bytes) for name in sorted(run.results.names(EARLIER_KINDS_PATTERN))]
    earlier = [kinds for kinds in stored if kinds is not None]
    if not 1 <= back <= len(earlier):
        raise UserError(f"this run has {len(earlier)} earlier sets of kinds, so it cannot go back by {back}")
    return earlier[-back]


def kinds_of(
    run: BaseRun,
    known: Dataset | None = None,
    count: int | None = None,
    size: bool | None = None,
    pose: bool | None = None,
) -> Kinds:
    """Return the kept kinds if they are those asked for, and otherwise fit new ones on the run's own data.

    An option that is None asks for no change. `known` is data that has been read already. If it is the run's own with
    other exclusions, that asks for new kinds too, but by itself it never replaces kinds that have names.
    """
    own = known if known is not None and run.is_own(known) else None
    with_other_exclusions = own if own is not None and own.options.exclude != run.record.options.exclude else None

    kept = kept_kinds(run, count=count, size=size, pose=pose)
    if kept:
        is_protected = bool(kept.given_names) and (count, size, pose) == (None, None, None)
        if with_other_exclusions is None or is_protected or kept.has_left_out(with_other_exclusions):
            return kept

    data = with_other_exclusions or run.training_data(known) or own
    if data is None:
        raise UserError("kinds are fitted on the run's own data, which was not found; give that with --data")
    return _fit_again(run, run.pairs(data).data, count, size, pose)


def _fit_again(run: BaseRun, data: Dataset, count: int | None, size: bool | None, pose: bool | None) -> Kinds:
    """Fit new kinds. An option that is None stays as the user chose it for the kept ones."""
    most = len(data.train) // 2
    if count is not None and not 1 <= count <= most:
        raise UserError(f"the count must be from 1 to {most:,}, half of the training items, not {count}")
    if (size or pose) and not run.model.pinned:
        raise UserError("--size and --pose need pinned latents; train with --model shape")
    old = kept_kinds(run)
    if old:
        if count is None and old.found.was_given:
            count = old.count
        if size is None:
            size = old.size
        if pose is None:
            pose = old.pose
    return fit_kinds(run.model, data, count, bool(size), bool(pose))


def keep_kinds(run: BaseRun, kinds: Kinds, saved_in: Path | None = None) -> Kinds | None:
    """Make these the run's kinds. Return any others that they replace, which then join the earlier ones.

    The table and the sheets in the run's folder `kinds` show the replaced kinds, so they go, unless `saved_in` says
    that the new ones were just saved there.
    """
    old = kept_kinds(run)
    if old is None or old.digest == kinds.digest:
        if old is None or old.to_bytes() != kinds.to_bytes():
            run.results.put(kinds)
        return None
    run.results.put_earlier_kinds(old)
    run.results.put(kinds)
    folder = run.writable
    if folder and saved_in != folder.kinds_table.resolve():
        write_result(folder.kinds_table, {}, SAVED_FILES)
    return old
