"""What a run keeps of its checks: the results, their charts, and the two runs on halves."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ivae_da.checks.advice import Adviser
from ivae_da.checks.charts import check_figures
from ivae_da.checks.findings import AGAINST, REPEAT, Check, Line
from ivae_da.data import Dataset
from ivae_da.figures import canvas
from ivae_da.runs.commands import reachable_data
from ivae_da.runs.migrations import migrate_check
from ivae_da.runs.record import Own
from ivae_da.runs.trained import Trained
from ivae_da.system.files import read_json
from ivae_da.training.halves import train_halves
from ivae_da.training.starting import plan_half

HALVES = (1, 2)


def stored_checks(trained: Trained) -> dict[str, Check]:
    """By the fingerprint of their data, with the one on the run's own data last."""

    def read(file: Path) -> Check:
        return Check.from_dict(migrate_check(read_json(file), trained.representation, trained.summary))

    folder, record = trained.folder, trained.record
    found = [folder.read_extra(file, read) for file in folder.check_files()] if folder else []
    checks = {check.fingerprint: check for check in found if check}
    if own := checks.get(record.fingerprint):  # the run or its data may have moved since
        Adviser(trained, reachable_data(record), record.options).advise(own)
    show_names(checks.values(), trained)
    return checks


def show_names(checks: Iterable[Check], trained: Trained) -> None:
    for check in checks:
        for latent in check.latents:
            latent.name = trained.given_names.get(latent.index)


def store_check(check: Check, trained: Trained) -> None:
    if folder := trained.writable:
        suffix = folder.write_check(check.to_dict(), trained.record).stem.removeprefix("check")
        for name, figure in check_figures(check).items():
            canvas.save(figure, folder.figures / f"{name}{suffix}.png")


def forget_kinds(checks: Iterable[Check], trained: Trained) -> None:
    """The run's kinds have been replaced, so their scores no longer hold."""
    for check in checks:
        lines = [line for line in check.lines if not line.key.startswith("kinds.")]
        if len(lines) < len(check.lines):
            check.lines = lines
            if folder := trained.writable:
                folder.write_check(check.to_dict(), trained.record)


def halves_of(trained: Trained, data: Dataset | None = None) -> list[Trained]:
    """Both or none. With `data`, missing ones are trained: on the run's own data, or on this if that is gone."""
    halves = trained.halves
    for number in HALVES:
        if number not in halves and trained.folder and trained.folder.half(number).config.exists():
            fresh = trained.builder.afresh()
            halves[number] = Trained.open(
                trained.folder.half(number), Own(trained.augment, fresh.encoder, fresh.decoder)
            )
            halves[number].data = trained.data
    if data is not None and (missing := [number for number in HALVES if number not in halves]):
        plans = [plan_half(trained, trained.training_data(data) or data, number) for number in missing]
        for number, half in zip(missing, train_halves(plans)):
            halves[number] = half
            if folder := trained.writable:
                half.write(folder.half(number))
    return [halves[number] for number in HALVES] if len(halves) == len(HALVES) else []


def keep_earlier(check: Check, earlier: Check) -> None:
    """Add to `check` what only `earlier` has. Earlier comparisons are numbered after the new ones."""
    compared = _comparisons(check)
    older = {section: lines for section, lines in _comparisons(earlier).items() if section not in compared}
    for number, lines in enumerate(older.values(), len(compared) + 1):
        check.lines += [replace(line, key=f"{AGAINST}{number}.{line.key.partition('.')[2]}") for line in lines]
    if all(line.key != f"{REPEAT}.shared" for line in check.lines):
        check.lines += [line for line in earlier.lines if line.key.startswith(f"{REPEAT}.")]
    sections = check.sections()
    kept_charts = {title: each for title, each in earlier.correlations.items() if title.rpartition(", ")[0] in sections}
    check.correlations |= {title: each for title, each in kept_charts.items() if title not in check.correlations}
    is_compared = any(latent.reproduces is not None for latent in check.latents)
    if not is_compared or (earlier.disjoint and not check.disjoint):
        check.disjoint, before = earlier.disjoint, {latent.index: latent for latent in earlier.latents}
        for latent in check.latents:
            if latent.index in before:
                latent.reproduces = before[latent.index].reproduces
                latent.mixes_with = latent.mixes_with or before[latent.index].mixes_with

    keys = {line.key for line in check.lines}
    measured = [line for line in earlier.lines if line.key.startswith("measured.") and line.key not in keys]
    check.lines += measured
    # The user's names come before those of the image measurements, and the newer of them first.
    newer = [match for match in check.factors if f"measured.{match.factor}" in keys]
    kept = [match for match in earlier.factors if match.factor in {line.name for line in measured}]
    matches, check.factors = newer + kept + check.factors, []
    check.name_latents(matches)


def _comparisons(check: Check) -> dict[str, list[Line]]:
    return {section: lines for section, lines in check.sections().items() if lines[0].key.startswith(AGAINST)}
