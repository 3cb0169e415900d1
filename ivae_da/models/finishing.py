"""Finish a trained shape model: find its kinds, give its pose true units, and fit a template to each kind."""

from dataclasses import replace

import torch
from torch import Tensor

from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.identify.clustering import MIN_REPEATS, Mixture
from ivae_da.identify.pca import baseline_pca
from ivae_da.identify.sources import MIN_KIND_SIZE, within
from ivae_da.machine import seeded
from ivae_da.models.axes import fit_axes
from ivae_da.models.base import Model
from ivae_da.models.job import FindKinds
from ivae_da.nn import ShapeVAE
from ivae_da.nn.atlas import Atlas
from ivae_da.nn.classifier import trained_classifier

FITTED = 5000  # items to which the templates are fitted
CALIBRATED = 2000  # views on which the pose is calibrated
REDRAWN = 500  # items on which the model is compared with PCA
MOST_OF_PCA = 0.8  # the share of PCA's error that a model with templates may have
MOST_UNLIKE = 0.4  # the share of the items' variance that a kind's pictures may keep and still have one template
FULL_TRAINING = 1000  # steps of the network, beyond which its classifier is trained no longer
CLASSIFIER_STEPS = 0.6  # for each step of the network
LEAST_AGREEMENT = 0.95  # of the classifier with the kinds, on items that it has not seen


@torch.no_grad()
def finish(model: Model, module: ShapeVAE, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture:
    """Fit the module's `units` and, where templates suit the data, its `atlas`. Return the kinds of the bare network.

    A network of few `steps` gets a briefly trained classifier.
    """
    fit_axes(model, pairs, replace(model.settings, axes="principal"))
    kinds = find_kinds(pairs.data, model.settings.kinds)
    items = pairs.data.take(model.rows(pairs.data, "train"))
    raw = model.embed(items, raw=True)
    labels, confidence = map(torch.from_numpy, kinds.assign(model, items, model.axes(raw)))
    # Kinds that blend share a template, since one for each would make a gap that the data does not have.
    islands = torch.from_numpy(kinds.found.islands)[labels]
    do_repeat = kinds.found.trial is not None and kinds.found.trial.repeats >= MIN_REPEATS
    labels = islands.unique(return_inverse=True)[1] if do_repeat else torch.zeros_like(labels).long()

    images = model.prepare(items[:CALIBRATED])
    poses = within(model.pose_of(raw), labels, module.space.has_mean)
    module.units.fit(module.upright(images[:REDRAWN], poses[:REDRAWN]))

    network_steps = FULL_TRAINING if steps is None else min(steps, FULL_TRAINING)
    _fit_atlas(model, module.atlas, items, raw, labels, confidence, int(CLASSIFIER_STEPS * network_steps) + 1)
    # A template pulls every deformation towards its prior, which outlines as unlike as leaves cannot bear.
    if module.atlas.is_fitted and _redraws_badly(model, pairs, images[:REDRAWN]):
        module.atlas = Atlas(module.space)

    _calibrate_units(model, module, images)
    return kinds.found


def _fit_atlas(
    model: Model, atlas: Atlas, items: Tensor, raw: Tensor, kinds: Tensor, confidence: Tensor, steps: int
) -> None:
    """Fit the atlas, unless most items are unlike their kind's mean, or a classifier cannot learn the kinds."""
    read, images, fitted_kinds = model.pose_of(raw), model.prepare(items[:FITTED]), kinds[:FITTED]
    count = int(kinds.max()) + 1
    sizes = fitted_kinds.bincount(minlength=count)
    unlikeness = within(model.in_chunks(model.draw, raw[:FITTED]).flatten(1), fitted_kinds).square().mean(1)
    is_uniform = fitted_kinds.bincount(unlikeness, count) <= MOST_UNLIKE * sizes * images.var(0).mean()
    is_alike = (sizes >= MIN_KIND_SIZE) & is_uniform
    if is_alike[fitted_kinds].float().mean() <= 0.5:
        return
    if count > 1:
        centred = model.in_chunks(
            lambda rows: atlas.centred(model.prepare(items[rows]), read[rows]), torch.arange(len(raw))
        )
        held_out = len(fitted_kinds) // 10
        classifier = trained_classifier(
            centred[held_out:], kinds[held_out:], confidence[held_out:], atlas.space.padding, steps
        )
        predicted = model.in_chunks(lambda chunk: classifier(chunk).argmax(1), centred[:FITTED])
        agreement = (predicted == fitted_kinds)[:held_out].float().mean()
        if agreement < LEAST_AGREEMENT or len(predicted.unique()) < count:
            return
        atlas.classifier, fitted_kinds = classifier, predicted
    atlas.fit(images, read[:FITTED], fitted_kinds, is_alike)


def _redraws_badly(model: Model, pairs: Pairs, images: Tensor) -> bool:
    pca_error = baseline_pca(pairs.data, model.compared).errors(images).mean()
    return bool(model.errors(images, len(model.axes.order)).mean() > MOST_OF_PCA * pca_error)


def _calibrate_units(model: Model, module: ShapeVAE, images: Tensor) -> None:
    count = row_budget(model.shape, CALIBRATED)
    with seeded(0):
        drawn = model.policy.draw(count)
        clean, views = model.policy.without_and_with_pose(images[torch.arange(count) % len(images)], drawn)
    before, after = model.pose_of(model.embed(clean, raw=True)), model.pose_of(model.embed(views, raw=True))
    module.units.calibrate(before, after, module.space.of(drawn))
