"""What each status allows. The terminal and the page take their words from here, and their statuses from one table."""

import pandas as pd

from ivae_da.analysis.following import what_follows
from ivae_da.analysis.kinds import kept_kinds, kinds_following
from ivae_da.checks.record import Check, ranges
from ivae_da.data.columns import columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.errors import in_prose
from ivae_da.models.latents import indices_where
from ivae_da.models.status import (
    FAILS,
    IDENTIFIED,
    INACTIVE,
    MEASURED,
    MIXES,
    ON_AVERAGE,
    REPRODUCES,
    UNTESTED,
    LatentEvidence,
    status_of,
)
from ivae_da.store import BaseRun

MEANINGS = {
    IDENTIFIED: "May be reported: a test on unseen items showed that each measures one definite property.",
    REPRODUCES: "May be reported as a description: models fitted to other items found the same latents.",
    MEASURED: "May be reported: measured directly, and not learned.",
    ON_AVERAGE: "May be compared between groups: the values are right on average, but too noisy for single items.",
    MIXES: (
        "Not reproducible one by one: a model fitted to other items found different latents, or the data cannot tell "
        "these latents apart."
    ),
    FAILS: "Do not report: each was trained to follow a known change, such as a shift, and failed the test of that.",
    UNTESTED: "Do not report one by one yet: no test has shown that another model would find the same latents.",
    INACTIVE: "Ignore: little more than noise.",
}
USABLE = (IDENTIFIED, REPRODUCES, MEASURED, ON_AVERAGE)  # the statuses that allow a latent to be reported
MAX_NAMED = 5  # the most latents that one sentence calls by name
FOLLOWING_ROWS = 2000  # the items on which latents and kinds are compared with the data's columns


def with_statuses(table: pd.DataFrame, check: Check | None) -> pd.DataFrame:
    """Return the table of latents with the statuses of a check.

    A check lists only the leading latents. The others keep their statuses, unless it found that training collapsed.
    """
    if check is None:
        return table
    if check.summary and check.summary.trained == "no":
        statuses = [status_of(LatentEvidence(informative, collapsed=True)) for informative in table.informative]
    else:
        checked = {latent.index: latent.status for latent in check.latents}
        statuses = [checked.get(i, status) for i, status in enumerate(table.status)]
    return table.assign(status=statuses)


def what_follows_columns(run: BaseRun, table: pd.DataFrame, data: Dataset) -> str:
    """Say which kinds, and which learned latents that may be reported, only follow a column of this data."""
    if not columns_of(data):
        return ""
    rows = data.pick("all", FOLLOWING_ROWS)
    items = data.subset(rows)
    z = run.model.embed(items)
    reliable = indices_where(table.status.isin((IDENTIFIED, REPRODUCES, ON_AVERAGE)))

    def named(found: list[int]) -> str:
        noun = "latents" if len(found) > 1 else "latent"
        return f"{noun} {ranges([reliable[place] for place in found])}"

    of_latents = what_follows(z[:, reliable].double().numpy(), data, rows.numpy(), named)
    kinds = kept_kinds(run)
    of_kinds = kinds_following(kinds, kinds.assign(run.model, items, z)[0], data, rows) if kinds else ""
    return f"{of_kinds} {of_latents}".strip()


def by_status(table: pd.DataFrame) -> dict[str, str]:
    """Return, for each status that occurs, its latents in words, such as "Latents 1, 3-5 (zoom and others)"."""
    groups = {status: table[table.status == status] for status in MEANINGS}
    return {status: _listed(rows, status) for status, rows in groups.items() if len(rows)}


def _listed(rows: pd.DataFrame, status: str) -> str:
    """List the latents of one status by number. Names are added where a test has borne them out or refuted them."""
    noun = "Latents" if len(rows) > 1 else "Latent"
    numbers = f"{noun} {ranges(rows.index.tolist())}"
    names = rows.name[rows.does != ""].tolist()[:MAX_NAMED]
    if not names or status not in (*USABLE, FAILS):
        return numbers
    if len(rows) > len(names):
        names.append("others")
    return f"{numbers} ({in_prose(names)})"


def in_words(table: pd.DataFrame) -> list[str]:
    """Return a line for each status that occurs, with its latents and what it allows."""
    return [f"{latents}: {status}. {MEANINGS[status]}" for status, latents in by_status(table).items()]
