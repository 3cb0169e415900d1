"""A new check keeps the comparisons and measurements of an earlier one on the same data."""

from dataclasses import replace

from ivae_da.checks.findings import AGAINST, REPEAT, Check, Line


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
