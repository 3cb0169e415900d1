"""The axes of the S latents of shape: principal modes, the modes that the data has, or ones aimed at local motions."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from ivae_da.identify.geometry import Geometry
from ivae_da.identify.pca import k_means
from ivae_da.identify.sources import separation, unmixing, within
from ivae_da.models.latent_model import LatentModel
from ivae_da.models.latents import NAMED_MODES, SHAPE
from ivae_da.models.motions import AIMS, FAITHFUL, FAVOUR, fields_of, motions, nearest_motions, typical_ink, unit_fields
from ivae_da.nn import ShapeVAE
from ivae_da.nn.picture_metric import picture_metric, unit_motions

CLUSTERS = 20  # of the content, which stand in for the kinds where there are no templates
PICTURES = 300  # on which the metric is measured
GAP = 1.5  # the ratio between the spreads of two modes in a row, from which the data is taken to have no more modes
MOST_COUPLING = 0.11  # the modes' mean correlation within kinds, beyond which the theorem's prior does not fit them
LEAST_GAIN = 0.01  # in nats. Two modes that the prior tells apart by less keep their principal axes
UNMIXED = 6000  # items
CANDIDATES = 18  # principal directions, among which the local axes are sought
TURNS = 100  # steps of the ascent that turns them
TURN_RATE = 0.05


class ShapeAxes(NamedTuple):
    """The matrix (S, S) from the raw latents of shape to delivered ones. The first `sources` are unmixed."""

    matrix: Tensor
    sources: int = 0


def shape_groups(model: LatentModel, module: ShapeVAE, items: Tensor, raw: Tensor) -> Tensor:
    """Return each item's group (N,), whose mean deformation is no variation: its template, or a cluster of content."""
    if module.atlas.is_fitted:
        return model.in_chunks(lambda chunk: module.template_kinds(model.prepare(chunk)), items)
    count = min(CLUSTERS, max(1, len(raw) // 50))
    return torch.from_numpy(k_means(raw[:, : module.content].numpy(), count)).long()


@dataclass
class ShapeVariation:
    """How N items vary in shape.

    Attributes:
        geometry: Their latents of shape less their group's mean, with the metric of the change that those make.
        groups: Each item's group (N,).
        ink: Where the canonical pictures have edges to move.
    """

    module: ShapeVAE
    geometry: Geometry
    groups: Tensor
    ink: Tensor

    @staticmethod
    @torch.no_grad()
    def measure(model: LatentModel, module: ShapeVAE, items: Tensor, raw: Tensor, blur: float) -> "ShapeVariation":
        """Measure stored items that have the raw latents `raw` (N, n)."""
        groups = shape_groups(model, module, items, raw)
        code = within(raw[:, model.raw_columns(SHAPE)], groups).double()
        warps = within(module.warp_of(raw), groups, module.space.has_mean)
        metric = _metric(module, module.upright(model.prepare(items[:PICTURES]), warps[:PICTURES]), blur)
        geometry = Geometry(code, metric, mean_jacobian=code.new_zeros(len(metric), 1))
        return ShapeVariation(module, geometry, groups, typical_ink(model, raw))

    @property
    def named(self) -> int:
        """The number of leading modes that get a name."""
        return min(NAMED_MODES, self.module.space.deformations)

    def finished(self, matrix: Tensor, favour: float = 0.0) -> Tensor:
        """Give these axes (S, S) unit lengths, and each named one the sign of the motion that is most like it."""
        matrix = self.geometry.normalised(matrix)
        nearest = nearest_motions(fields_of(self.module, matrix.inverse()[: self.named]), self.ink, favour)
        matrix[:, : self.named] *= torch.tensor([-1 if cosine < 0 else 1 for _, cosine in nearest])
        return matrix


def _metric(module: ShapeVAE, upright: Tensor, blur: float) -> Tensor:
    """Return how much each direction of shape changes real pictures, (S, S). The decoder's own differ between runs."""
    space, modes = module.space, module.space.deformations
    moves = unit_motions(space, *upright.shape[2:])
    moves = (module.warps_along(torch.eye(modes)) @ moves.flatten(1)).unflatten(1, moves.shape[1:])
    height, width = space.size
    metric = picture_metric(upright, moves, blur) * (height * width) / upright.shape[2:].numel()
    return metric + (1e-4 * metric.trace() / modes + 1e-20) * torch.eye(modes)


def principal_modes(variation: ShapeVariation) -> ShapeAxes:
    """Return the principal components of shape within the groups, by how much they change the picture."""
    return ShapeAxes(variation.finished(variation.geometry.principal()))


def found_modes(variation: ShapeVariation) -> ShapeAxes:
    """Unmix the leading modes, if the model has templates and the theorem's prior fits. Else they stay principal."""
    module, geometry = variation.module, variation.geometry
    if not module.atlas.is_fitted:
        return principal_modes(variation)
    matrix = geometry.principal()
    spreads = (geometry.code @ matrix).std(0)[: variation.named + 1].clamp_min(1e-12)
    drops = spreads[1:-1] / spreads[2:]
    count = int(drops.argmax()) + 2 if len(drops) and drops.max() >= GAP else variation.named
    code, kinds = geometry.code[:UNMIXED], variation.groups[:UNMIXED]
    if spreads[count - 1] < 1e-6 * spreads[0] or len(code) < 20 * count:
        return principal_modes(variation)

    matrix[:, :count] @= unmixing(as_if_seen_alike(module, code, matrix, count, kinds), kinds)
    found = separation(as_if_seen_alike(module, code, matrix, count, kinds), kinds)
    prior_fits = found.coupling.sum() <= MOST_COUPLING * count * (count - 1)
    if not prior_fits:
        return principal_modes(variation)

    # Modes that the prior cannot tell apart become the principal components of their block again.
    _, block_of_mode = connected_components((found.gains < LEAST_GAIN).numpy())
    for number in sorted(set(block_of_mode)):
        block = torch.from_numpy(block_of_mode == number).nonzero()[:, 0]
        directions = matrix.inverse()[block]
        inner = Geometry(code @ matrix[:, block], directions @ geometry.metric @ directions.T, torch.empty(0))
        matrix[:, block] @= inner.principal()
    matrix = geometry.normalised(matrix)
    matrix[:, :count] = matrix[:, (code @ matrix[:, :count]).std(0).argsort(descending=True)]
    return ShapeAxes(variation.finished(matrix), sources=count)


def as_if_seen_alike(module: ShapeVAE, code: Tensor, matrix: Tensor, count: int, kinds: Tensor) -> Tensor:
    """Return the first `count` modes (N, count) of the code (N, S) in these axes, without the templates' shrinking.

    A template hides some of a deformation, which would give each kind spreads of its own.
    """
    directions = module.warps_along(matrix.inverse()[:count])
    responses = (directions @ module.atlas.responses)[..., : len(matrix)].double() @ matrix[:, :count]
    responses = responses.where(module.atlas.weights[:, None, None] > 0, torch.eye(count))
    return ((code @ matrix[:, :count])[:, None] @ torch.linalg.pinv(responses, rtol=0.05)[kinds])[:, 0]


def local_modes(variation: ShapeVariation) -> ShapeAxes:
    """Turn the leading modes towards the fixed motions of `AIMS`.

    Data that bends in only a few ways keeps its principal axes, since turned ones would all repeat those few.
    """
    module, geometry, ink = variation.module, variation.geometry, variation.ink
    principal, named = geometry.principal(), motions(ink)
    aims = unit_fields(torch.stack([named[name] for name in AIMS[: variation.named]]), ink)
    matrix = principal.clone()
    matrix[:, :CANDIDATES] /= (geometry.code @ matrix[:, :CANDIDATES]).std(0).clamp_min(1e-6)
    directions = matrix.inverse()[:CANDIDATES]
    likeness = (fields_of(module, directions) * ink.sqrt()).flatten(1) @ aims.T
    matrix[:, :CANDIDATES] @= turn_towards(likeness, directions @ geometry.metric @ directions.T)
    cosines = (unit_fields(fields_of(module, matrix.inverse()[: variation.named]), ink) * aims).sum(1)
    return ShapeAxes(variation.finished(matrix if cosines.mean() >= FAITHFUL else principal, FAVOUR))


def turn_towards(likeness: Tensor, metric: Tensor) -> Tensor:
    """Return the rotation (n, n) whose first k columns are like k aims, and all change the picture visibly.

    `likeness` (n, k) says how like each axis is to each aim. The columns q_j maximise the sum of
    q_j . likeness_j + log sqrt(q_j^T metric q_j), starting from the Procrustes solution of the first term.
    """
    likeness = functional.normalize(likeness, dim=0)
    turn = _orthonormal(likeness)
    for _ in range(TURNS):
        lengthening = metric @ turn / (turn * (metric @ turn)).sum(0)
        turn = _orthonormal(turn + TURN_RATE * (likeness + lengthening))
    return torch.cat([turn, torch.linalg.svd(turn).U[:, turn.shape[1] :]], 1)


def _orthonormal(matrix: Tensor) -> Tensor:
    """Return the nearest matrix with orthonormal columns."""
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right
