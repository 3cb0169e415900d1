"""Carry the comparisons and the measurements of an earlier check into a new one on the same data."""

from dataclasses import replace

from ivae_da.checks.record import AGAINST, REPEAT, Check, Line

MEASUREMENT = "measured."  # how the keys of the lines on the user's own measurements start


def keep_earlier(check: Check, earlier: Check) -> None:
    """Add to `check` the comparisons and the user's measurements that only `earlier` has."""
    _keep_comparisons(check, earlier)
    _keep_repetition(check, earlier)
    _keep_measurements(check, earlier)


def _keep_comparisons(check: Check, earlier: Check) -> None:
    """Keep the lines and the charts of earlier comparisons. Those with other runs are numbered after the new ones."""
    compared = _comparisons(check)
    older = [lines for section, lines in _comparisons(earlier).items() if section not in compared]
    for number, lines in enumerate(older, len(compared) + 1):
        check.lines += [replace(line, key=f"{AGAINST}{number}.{line.key.partition('.')[2]}") for line in lines]
    if all(line.key != f"{REPEAT}.shared" for line in check.lines):
        check.lines += [line for line in earlier.lines if line.key.startswith(f"{REPEAT}.")]
    sections = check.sections()
    for title, correlations in earlier.correlations.items():
        section = title.rpartition(", ")[0]  # a chart's title is "SECTION, AXES"
        if section in sections:
            check.correlations.setdefault(title, correlations)


def _comparisons(check: Check) -> dict[str, list[Line]]:
    """Return the sections that compare the run with another run."""
    return {section: lines for section, lines in check.sections().items() if lines[0].key.startswith(AGAINST)}


def _keep_repetition(check: Check, earlier: Check) -> None:
    """Keep how well each latent repeated, if the new check has no such scores, or only ones that count for less."""
    is_compared = any(latent.reproduces is not None for latent in check.latents)
    if is_compared and (check.disjoint or not earlier.disjoint):
        return
    check.disjoint = earlier.disjoint
    before = {latent.index: latent for latent in earlier.latents}
    for latent in check.latents:
        if latent.index in before:
            latent.reproduces = before[latent.index].reproduces
            latent.mixes_with = latent.mixes_with or before[latent.index].mixes_with


def _keep_measurements(check: Check, earlier: Check) -> None:
    """Keep the lines on the user's measurements that were not given again, and the names that latents got from them."""
    keys = {line.key for line in check.lines}
    kept_lines = [line for line in earlier.lines if line.key.startswith(MEASUREMENT) and line.key not in keys]
    check.lines += kept_lines
    # The user's measurements name a latent before those of the images do, and the newer of them first.
    newer = [match for match in check.factors if f"{MEASUREMENT}{match.factor}" in keys]
    older = [match for match in earlier.factors if match.factor in {line.name for line in kept_lines}]
    matches = newer + older + check.factors
    check.factors = []
    check.name_latents(matches)
