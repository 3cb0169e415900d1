"""What each status allows. The terminal, the page and the methods all take their words from here, and one table."""

import pandas as pd

from ivae_da.analysis.following import what_follows
from ivae_da.analysis.kinds import kept_kinds, kinds_following
from ivae_da.checks.record import Check, ranges
from ivae_da.data.columns import columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.errors import in_prose
from ivae_da.models.latents import (
    FAILS,
    IDENTIFIED,
    INACTIVE,
    MEASURED,
    MIXES,
    ON_AVERAGE,
    REPRODUCES,
    UNTESTED,
    places,
)
from ivae_da.store import BaseRun

MEANINGS = {
    IDENTIFIED: "May be reported: shown, on unseen items, to measure one definite thing.",
    REPRODUCES: "May be reported as a description: also found by models of other items.",
    MEASURED: "May be reported: measured directly, and not learned.",
    ON_AVERAGE: "May be compared between groups, but not read for single items: right only on average.",
    MIXES: "Not to be reported one by one: other models divide the same variation in other ways.",
    FAILS: "Not to be reported: made to measure one thing, and failed that test.",
    UNTESTED: "Not to be reported one by one: not tested yet.",
    INACTIVE: "To be ignored: little more than noise.",
}
USABLE = IDENTIFIED, REPRODUCES, MEASURED, ON_AVERAGE
NAMED, FOLLOWED = 5, 2000  # latents in a list; and items that show what follows a column


def with_statuses(table: pd.DataFrame, check: Check | None) -> pd.DataFrame:
    """The table of latents after a check, which lists only the leading ones."""
    if check is None:
        return table
    if check.summary and check.summary.trained == "no":
        return table.assign(status=INACTIVE)
    checked = {latent.index: latent.status for latent in check.latents}
    return table.assign(status=[checked.get(i, status) for i, status in enumerate(table.status)])


def what_follows_columns(run: BaseRun, table: pd.DataFrame, data: Dataset) -> str:
    """Say which kinds, and which learned latents that may be reported, only follow a column of this data."""
    if not columns_of(data):
        return ""
    rows, kinds = data.pick("all", FOLLOWED), kept_kinds(run)
    z, reliable = run.model.embed(data.subset(rows)), places(table.status.isin((IDENTIFIED, REPRODUCES, ON_AVERAGE)))

    def named(found: list[int]) -> str:
        return f"{'latents' if len(found) > 1 else 'latent'} {ranges([reliable[place] for place in found])}"

    of_latents = what_follows(z[:, reliable].double().numpy(), data, rows.numpy(), named)
    return f"{kinds_following(kinds, kinds.assign(z)[0], data, rows) if kinds else ''} {of_latents}".strip()


def by_status(table: pd.DataFrame) -> dict[str, str]:
    """For each status that occurs, its latents in words. Those that have a name and may be used are given it."""
    found = {}
    for status in MEANINGS:
        if len(rows := table[table.status == status]):
            names = rows.name[rows.does != ""].tolist() if status in (*USABLE, FAILS) else []
            which = in_prose(names[:NAMED] + ["others"] * (len(rows) > len(names[:NAMED])))
            found[status] = f"Latent{'s' * (len(rows) > 1)} {ranges(rows.index.tolist())}{f' ({which})' * bool(names)}"
    return found


def in_words(table: pd.DataFrame) -> list[str]:
    return [f"{latents}: {status}. {MEANINGS[status]}" for status, latents in by_status(table).items()]
