"""A new check keeps the comparisons and measurements of an earlier one on the same data."""

from dataclasses import replace

from ivae_da.checks.findings import AGAINST, Check, Line


def keep_earlier(check: Check, earlier: Check) -> None:
    """Add to `check` what only `earlier` has. Earlier comparisons are numbered after the new ones."""
    compared = _comparisons(check)
    older = {section: lines for section, lines in _comparisons(earlier).items() if section not in compared}
    for number, (section, lines) in enumerate(older.items(), len(compared) + 1):
        check.lines += [replace(line, key=f"{AGAINST}{number}.{line.key.partition('.')[2]}") for line in lines]
        check.correlations |= {
            title: matrix for title, matrix in earlier.correlations.items() if title.rpartition(", ")[0] == section
        }
    if not compared:
        reproduces = {latent.index: latent.reproduces for latent in earlier.latents}
        for latent in check.latents:
            latent.reproduces = reproduces.get(latent.index)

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
