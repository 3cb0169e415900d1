"""Finish a trained shape model: find its kinds, give its pose true units, and fit a template to each kind."""

from dataclasses import replace

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.identify.clustering import Mixture
from ivae_da.identify.pca import baseline_pca
from ivae_da.identify.sources import FEWEST, within
from ivae_da.machine import seeded
from ivae_da.models.axes import fit_axes
from ivae_da.models.job import FindKinds
from ivae_da.models.shape import ShapeVAE
from ivae_da.nn.atlas import Atlas
from ivae_da.nn.classifier import taught_sorter

FULL = 2000  # steps
FITTED, CALIBRATED, REDRAWN = 5000, 2000, 500  # items
OF_PCA = 0.8  # the error of PCA, which is the most that a model with templates may have
UNLIKE = 0.4  # of the items' variance, which is the most that a kind's pictures may keep and still share a template
SORTER_STEPS, AGREES = 0.6, 0.95  # of the network's steps, at most FULL; and of items that the sorter has not seen


@torch.no_grad()
def finish(model: ShapeVAE, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture:
    """A network of few `steps` gets a short lesson for its sorter. Return the kinds that it shows by itself."""
    fit_axes(model, pairs, replace(model.settings, axes="principal"))
    kinds, items = find_kinds(model, pairs.data, model.settings.kinds), pairs.data.take(model.rows(pairs.data, "train"))
    raw, trial = model.embed(items, raw=True), kinds.found.trial
    found, confidence = map(torch.from_numpy, kinds.assign(model.axes(raw)))
    # Templates of a continuum's slices would make gaps that the data does not have.
    found = found.unique(return_inverse=True)[1] * bool(trial and trial.passes)
    images, poses = model.prepare(items[:CALIBRATED]), within(model.pose_of(raw), found, model.space.has_mean)
    model.units.fit(model.upright(images[:REDRAWN], poses[:REDRAWN]))
    _fit_atlas(
        model, items, raw, found, confidence, int(SORTER_STEPS * min(FULL if steps is None else steps, FULL)) + 1
    )
    # A template pulls every deformation towards its prior, which outlines as unlike as leaves cannot bear.
    pca, few = baseline_pca(pairs.data, model.compared), images[:REDRAWN]
    if model.atlas.is_fitted and model.errors(few, len(model.axes.order)).mean() > OF_PCA * pca.errors(few).mean():
        model.atlas = Atlas(model.space, model.shape)
    _calibrate(model, pairs.policy, images)
    return kinds.found


def _calibrate(model: ShapeVAE, policy: Policy, images: Tensor) -> None:
    count = row_budget(model.shape, CALIBRATED)
    with seeded(0):
        drawn = policy.draw(count)
        pair = policy.without_and_with_pose(images[torch.arange(count) % len(images)], drawn)
    before, after = (model.pose_of(model.embed(each, raw=True)) for each in pair)
    model.units.calibrate(before, after, model.space.of(drawn))


def _fit_atlas(model: ShapeVAE, items: Tensor, raw: Tensor, kinds: Tensor, confidence: Tensor, steps: int) -> None:
    """Only if most items are like their kind's mean, and a sorter can tell the kinds."""
    atlas, read, images, few = model.atlas, model.pose_of(raw), model.prepare(items[:FITTED]), kinds[:FITTED]
    unlike = within(model.in_chunks(model.draw, raw[:FITTED]).flatten(1), few).square().mean(1)
    sizes = few.bincount(minlength=int(kinds.max()) + 1)
    is_alike = (sizes >= FEWEST) & (few.bincount(unlike, len(sizes)) <= UNLIKE * sizes * images.var(0).mean())
    if is_alike[few].float().mean() <= 0.5:
        return
    if len(sizes) > 1:
        seen = model.in_chunks(
            lambda rows: atlas.centred(model.prepare(items[rows]), read[rows]), torch.arange(len(raw))
        )
        unseen = len(few) // 10
        sorter = taught_sorter(seen[unseen:], kinds[unseen:], confidence[unseen:], model.space.padding, steps)
        few = model.in_chunks(lambda chunk: sorter(chunk).argmax(1), seen[:FITTED])
        if (few == kinds[:FITTED])[:unseen].float().mean() < AGREES or len(few.unique()) < len(sizes):
            return
        atlas.sorter = sorter
    atlas.fit(images, read[:FITTED], few, is_alike)
