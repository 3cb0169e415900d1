"""Score one trained model, and return the rows that it gives to a comparison's table."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ivae_da.comparison.scores import Coder, Scorer
from ivae_da.comparison.table import FULL_RANK, Scores
from ivae_da.data.pairs import Pairs
from ivae_da.figures.grids import GRID_LATENTS, Grid
from ivae_da.figures.traversals import Traversal, sweep
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.identify.pca import SCORED_ITEMS
from ivae_da.models.base import Model
from ivae_da.models.latents import TOP
from ivae_da.models.ranks import leading_ranks
from ivae_da.models.summary import summarise
from ivae_da.models.using import log_likelihoods
from ivae_da.run import Run
from ivae_da.settings import AXES_BLUR

STABILITY_ITEMS = 2000  # scored items whose latents are kept, to be compared between the seeds
RANKED_POINTS = 4  # at which the tangent rank is tried

# What sets a row apart from the model as it was trained.
AS_TRAINED = ""
PRINCIPAL = "principal axes"
UNTRAINED = "untrained"
NAMES = {"vae": "iVAE", "beta-vae": "beta-VAE", "beta-tcvae": "beta-TCVAE", "pca": "PCA"}


@dataclass
class Result:
    """One row of the table with one seed.

    Attributes:
        latents: The top latents (N, n) of some scored items.
        grid: The traversals of the first scored item, if the model draws images.
    """

    scores: Scores
    latents: np.ndarray
    grid: Grid | None = None


def name_of(model: str, settings: dict[str, Any]) -> str:
    """Return the name that a reader of the table knows a model by."""
    return "VAE" if model == "vae" and settings.get("condition") == "none" else NAMES.get(model, model)


def results_of_run(run: Run, scorer: Scorer, with_control: bool) -> dict[str, Result]:
    """Score a run. One in raw axes is also scored in principal axes, which shows how much comes from the axes.

    The control has the run's first weights, in axes that are fitted as the run's were.
    """
    pairs, coder = run.pairs(scorer.training), Coder.of(run)
    steps: Scores = {"steps": run.steps or 0} if run.record.config.takes_steps else {}
    results = {AS_TRAINED: _result(coder, scorer, steps | _scores_of_model(run.model, pairs, scorer), run.titles)}
    if run.settings["axes"] == "raw" and coder.decode is not None:
        results[PRINCIPAL] = _result(coder.with_our_axes(pairs.data, AXES_BLUR), scorer, steps)
    if with_control:
        control = run.model.control(pairs, run.steps or 0)
        if coder.decode is not None:
            summarise(control, pairs.data)
        scores = dict.fromkeys(steps, 0) | _scores_of_model(control, pairs, scorer)
        results[UNTRAINED] = replace(_result(Coder.of_model(control), scorer, scores), grid=None)
    return results


def results_of_pca(scorer: Scorer, latents: int) -> dict[str, Result]:
    """Score PCA as it is, and in the principal axes that our models get after training."""
    coder = Coder.pca(scorer.training, latents)
    turned = coder.with_our_axes(scorer.training, AXES_BLUR)
    return {AS_TRAINED: _result(coder, scorer, {}), PRINCIPAL: _result(turned, scorer, {})}


def _scores_of_model(model: Model, pairs: Pairs, scorer: Scorer) -> Scores:
    """Return the scores that need more than an encoder and a decoder: the likelihood, and the prior's ranks."""
    scores: Scores = {}
    if "likelihood" in model.parts:
        title = "log-likelihood" if model.invertible else "ELBO"
        scores[title] = float(log_likelihoods(model, scorer.items[:SCORED_ITEMS]).mean())
    if "prior" not in model.parts:
        return scores
    ranks = leading_ranks(model, pairs, RANKED_POINTS)
    scores |= {"variability rank": ranks.variability.effective, FULL_RANK: ranks.variability.needed}
    if ranks.tangent:
        scores["tangent rank"] = ranks.tangent.effective
    return scores


@torch.no_grad()
def _result(coder: Coder, scorer: Scorer, scores: Scores, titles: list[str] | None = None) -> Result:
    z = coder.latents(scorer.items[:STABILITY_ITEMS])
    grid = None
    if coder.decode is not None and scorer.data.is_images:
        moved = list(range(min(GRID_LATENTS, coder.count)))
        titles = titles or [f"Latent {latent + 1}" for latent in moved]
        items = sweep(coder.items, z[:1], z.std(0, keepdim=True), moved)
        grid = Traversal(items, moved, titles[: len(moved)], [""]).as_grid()
    return Result(scores | scorer(coder), z[:, : min(TOP, coder.count)].numpy(), grid)


def with_stability(results: list[Result]) -> list[Scores]:
    """Return each seed's scores, with the agreement between its latents and those of the next seed as a further one."""
    scores = [dict(result.scores) for result in results]
    seeds = len(results)
    if seeds < 2 or len(results[0].latents) < MIN_ROWS:
        return scores
    pairs = seeds if seeds > 2 else 1  # two seeds make only one pair, which has no spread
    for seed in range(pairs):
        with warnings.catch_warnings(action="ignore"):  # about latents that are constant
            scores[seed]["MCC between seeds"] = mcc(results[seed].latents, results[(seed + 1) % seeds].latents).strong
    return scores
