"""What the commands say of a run in the terminal: how its training ended, and where its latents come from."""

import math

from ivae_da.analysis.kinds import kept_kinds, left_out
from ivae_da.checks.record import ranges
from ivae_da.checks.statuses import in_words, what_follows_columns
from ivae_da.data.dataset import Dataset
from ivae_da.errors import wrapped
from ivae_da.models.latents import ASKED, indices_where
from ivae_da.store import BaseRun

NEARLY_ALL = 0.9  # of `--latents`. If so many are informative, the data may hold more
NEW_BELOW = 0.25  # a latent is new if the plain measurements explain less than this share of it


def describe_verdicts(run: BaseRun, data: Dataset | None) -> str:
    """Say which latents may be reported and which kinds there are, for a model whose fit has tested its latents."""
    table, verdicts = run.latents, run.model.summary.verdicts
    lines = in_words(table)
    new = [i for i, verdict in enumerate(verdicts) if verdict.measured < NEW_BELOW and table.informative[i]]
    if new:
        lines.append(f"New beyond size and brightness, which explain under {NEW_BELOW:.0%} of each: {ranges(new)}")
    lines.append(f"{kept_kinds(run) or ''} {left_out(run.model)}".strip())
    if data is not None:
        lines.append(what_follows_columns(run, table, data))
    return wrapped("\n".join(filter(None, lines)))


def describe_training(run: BaseRun) -> str:
    """Say whether `--latents` was the limit, what the model warns of, and its held-out error beside PCA's."""
    latents = run.model.settings.latents
    lines = []
    if run.latents.informative.sum() >= NEARLY_ALL * latents and latents < math.prod(run.model.shape):
        lines.append(f"That is nearly all of --latents {latents}, so this setting is the limit, and not the data")
    return "\n".join([*lines, *run.model.caveats(), str(run.model.summary.outcome or "")])


def describe_origins(run: BaseRun) -> str:
    """Say which latents measure what was asked for, or nothing if the model found them all by itself."""
    asked = indices_where(run.latents.origin == ASKED)
    return f"Of the latents, {ranges(asked)} were asked for, and any others found." if asked else ""
