"""The axes of the latents of shape: the modes that the data has, or local ones that are aimed at fixed motions."""

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from ivae_da.identify.geometry import Geometry
from ivae_da.identify.sources import separation, unmixing, within
from ivae_da.models.latents import SHAPE
from ivae_da.models.motions import AIMS, FAITHFUL, FAVOUR, fields_of, motions, nearest_motions, typical_ink, unit_fields
from ivae_da.models.shape import ShapeVAE
from ivae_da.nn.atlas import picture_metric, unit_motions

PICTURES = 300  # on which the metric is measured
GAP = 1.5  # between the spreads of two modes in a row, from which the data is taken to have no more
MOST_COUPLING = 0.11  # in the mean over the modes, beyond which the theorem's prior does not describe them
LEAST_GAIN = 0.01  # in nats, below which two modes keep their principal axes
UNMIXED = 6000  # items
CANDIDATES = 18  # principal directions, among which the local axes are sought
TURNS, TURN_RATE = 100, 0.05


@torch.no_grad()
def shape_axes(model: ShapeVAE, items: Tensor, raw: Tensor, method: str, blur: float) -> Tensor:
    """From the raw latents of shape to the delivered ones. Each has the sign of the motion that is most like it."""
    kinds, ink = model.conditions(items, raw), typical_ink(model, raw)
    code = within(raw[:, model.raw_columns(SHAPE)], kinds).double()
    warps = within(model.warp_of(raw), kinds, model.space.has_mean)
    metric = _metric(model, model.upright(model.prepare(items[:PICTURES]), warps[:PICTURES]), blur)
    geometry = Geometry(code, metric, mean_jacobian=code.new_zeros(len(metric), 1))
    matrix = geometry.principal()
    if method == "local":
        matrix = _aimed(model, geometry, matrix, ink)
    elif method == "found" and model.atlas.is_fitted:
        matrix = _separated(model, geometry, matrix, kinds)
    matrix, top = geometry.normalised(matrix), model.named_shapes
    named = nearest_motions(fields_of(model, matrix.inverse()[:top]), ink, FAVOUR * (method == "local"))
    matrix[:, :top] *= torch.tensor([-1 if cosine < 0 else 1 for _, cosine in named])
    return matrix


def _metric(model: ShapeVAE, upright: Tensor, blur: float) -> Tensor:
    """How much each direction of shape changes real pictures. The decoder's own differ from run to run."""
    count, moves = model.space.deformations, unit_motions(model.space, *upright.shape[2:])
    moves = (model.warps_along(torch.eye(count)) @ moves.flatten(1)).unflatten(1, moves.shape[1:])
    metric = picture_metric(upright, moves, blur) * (model.shape[1] * model.shape[2]) / upright.shape[2:].numel()
    return metric + (1e-4 * metric.trace() / count + 1e-20) * torch.eye(count)


def _separated(model: ShapeVAE, geometry: Geometry, principal: Tensor, kinds: Tensor) -> Tensor:
    """Unmix the leading modes, if the theorem's prior fits them. Those that it cannot tell apart stay principal."""
    spreads = (geometry.code @ principal).std(0)[: model.named_shapes + 1].clamp_min(1e-12)
    drops = spreads[1:-1] / spreads[2:]
    count = int(drops.argmax()) + 2 if len(drops) and drops.max() >= GAP else model.named_shapes
    code, kinds, matrix = geometry.code[:UNMIXED], kinds[:UNMIXED], principal.clone()
    if spreads[count - 1] < 1e-6 * spreads[0] or len(code) < 20 * count:
        return principal
    matrix[:, :count] @= unmixing(as_if_seen_alike(model, code, matrix, count, kinds), kinds)
    found = separation(as_if_seen_alike(model, code, matrix, count, kinds), kinds)
    if not found.coupling.sum() <= MOST_COUPLING * count * (count - 1):
        return principal
    model.atlas.sources = torch.tensor(count)
    blocks = torch.from_numpy(connected_components((found.gains < LEAST_GAIN).numpy())[1])
    for block in ((blocks == each).nonzero()[:, 0] for each in blocks.unique()):
        directions = matrix.inverse()[block]
        inner = Geometry(code @ matrix[:, block], directions @ geometry.metric @ directions.T, torch.empty(0))
        matrix[:, block] @= inner.principal()
    matrix = geometry.normalised(matrix)
    matrix[:, :count] = matrix[:, (code @ matrix[:, :count]).std(0).argsort(descending=True)]
    return matrix


def as_if_seen_alike(model: ShapeVAE, code: Tensor, matrix: Tensor, count: int, kinds: Tensor) -> Tensor:
    """The first modes, without the shrinking by which each kind's template would give them spreads of its own."""
    directions = model.warps_along(matrix.inverse()[:count])
    responses = (directions @ model.atlas.responses)[..., : len(matrix)].double() @ matrix[:, :count]
    responses = responses.where(model.atlas.weights[:, None, None] > 0, torch.eye(count))
    return ((code @ matrix[:, :count])[:, None] @ torch.linalg.pinv(responses, rtol=0.05)[kinds])[:, 0]


def _aimed(model: ShapeVAE, geometry: Geometry, principal: Tensor, ink: Tensor) -> Tensor:
    """Data that bends in only a few ways keeps its principal axes: turned ones would all repeat those few."""
    top, named, matrix = model.named_shapes, motions(ink), principal.clone()
    matrix[:, :CANDIDATES] /= (geometry.code @ matrix[:, :CANDIDATES]).std(0).clamp_min(1e-6)
    directions = matrix.inverse()[:CANDIDATES]
    aims = unit_fields(torch.stack([named[name] for name in AIMS[:top]]), ink)
    likeness = (fields_of(model, directions) * ink.sqrt()).flatten(1) @ aims.T
    matrix[:, :CANDIDATES] @= turn_towards(likeness, directions @ geometry.metric @ directions.T)
    cosines = (unit_fields(fields_of(model, matrix.inverse()[:top]), ink) * aims).sum(1)
    return matrix if cosines.mean() >= FAITHFUL else principal


def turn_towards(likeness: Tensor, metric: Tensor) -> Tensor:
    """The rotation (n, n) whose first k columns are like k aims, and all change the picture visibly.

    It maximises sum_j q_j . likeness_j + log sqrt(q_j^T metric q_j), from the Procrustes solution of the first term.
    """
    likeness = functional.normalize(likeness, dim=0)
    turn = _orthonormal(likeness)
    for _ in range(TURNS):
        lengthening = metric @ turn / (turn * (metric @ turn)).sum(0)
        turn = _orthonormal(turn + TURN_RATE * (likeness + lengthening))
    return torch.cat([turn, torch.linalg.svd(turn).U[:, turn.shape[1] :]], 1)


def _orthonormal(matrix: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right
