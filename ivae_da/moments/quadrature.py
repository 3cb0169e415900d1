"""Weighted parameter values that stand in for a policy's distribution."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment import Alternative, Policy
from ivae_da.augment.elastic import MODES
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import MODE_DRAWS, Discrete, Distribution, Gaussian, Term, Uniform, Warp, support
from ivae_da.errors import UserError

NODES = 1024
MAX_GRID_FACTOR = 16  # an exact grid may be this many times the node budget
LINEAR = ("brightness", "contrast", "saturation")
KEEPS_PIXEL_GRID = {"hflip", "vflip", "translate_x", "translate_y"}

Rule = tuple[Tensor, Tensor]  # values and weights


@dataclass
class Nodes:
    """One alternative of a policy. The weights of all alternatives together sum to 1."""

    parameters: dict[str, Tensor]
    weights: Tensor
    noise: float


def quadrature(policy: Policy, shape: tuple[int, ...], nodes: int = NODES) -> list[Nodes]:
    """Exact sums where a view is piecewise linear in the parameters, and Sobol points elsewhere."""
    policy.require_fits(shape)
    if nodes < 1:
        raise UserError(f"nodes must be at least 1, not {nodes}")
    for term in terms_among(policy.parameters, Term):
        if not term.linear:
            raise UserError(f"{term.name} is not linear in the image, so it has no analytic moments; leave it out")
    result = []
    for seed, recipe in enumerate(policy.recipes):
        transform = {name: distribution for name, distribution in recipe.items() if name != "noise"}
        parameters, weights = _recipe_nodes(transform, shape, nodes, seed)
        noise = support(recipe["noise"])[0] if "noise" in recipe else 0.0
        result.append(Nodes(parameters, weights / len(policy.recipes), noise))
    return result


def _recipe_nodes(
    recipe: Alternative, shape: tuple[int, ...], nodes: int, seed: int
) -> tuple[dict[str, Tensor], Tensor]:
    on_grid = {term.name for term in terms_among(recipe, Warp)} <= KEEPS_PIXEL_GRID
    rules = {name: rule for name in recipe if (rule := _exact_rule(name, recipe[name], shape, on_grid))}
    if len(rules) < len(recipe) or _grid_size(rules) > MAX_GRID_FACTOR * nodes:
        rules = {name: rule for name, rule in rules.items() if isinstance(recipe[name], Discrete)}
        if _grid_size(rules) > MAX_GRID_FACTOR:
            rules = {}
    sampled = [name for name in recipe if name not in rules]
    parameters, weights = {}, torch.ones(1, dtype=torch.float64)
    modes = MODES if "elastic" in recipe else 0
    if sampled or modes:
        engine = torch.quasirandom.SobolEngine(len(sampled) + modes, scramble=True, seed=seed)
        levels = engine.draw(nodes, dtype=torch.float64)
        parameters = {name: recipe[name].quantile(level) for name, level in zip(sampled, levels.T)}
        parameters |= {MODE_DRAWS: Gaussian(0, 1).quantile(levels[:, len(sampled) :])} if modes else {}
        weights = weights.expand(nodes) / nodes
    for name, (values, shares) in rules.items():
        parameters = {other: column.repeat_interleave(len(values), 0) for other, column in parameters.items()}
        parameters[name] = values.repeat(len(weights))
        weights = weights.outer(shares).flatten()
    return parameters, weights


def _grid_size(rules: dict[str, Rule]) -> int:
    return math.prod(len(values) for values, _ in rules.values())


def _exact_rule(name: str, distribution: Distribution, shape: tuple[int, ...], on_grid: bool) -> Rule | None:
    if isinstance(distribution, Discrete):
        values, weights = torch.tensor([distribution.values, distribution.weights], dtype=torch.float64)
        return values[weights > 0], weights[weights > 0]
    if name in LINEAR and isinstance(distribution, Gaussian):
        points, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(3))
        return distribution.mean + distribution.std * points, weights / weights.sum()
    if name in LINEAR:
        return _piecewise_rule(distribution, np.array(support(distribution)))
    if name.startswith("translate") and on_grid:
        # Bilinear interpolation is linear in the shift between one whole pixel and the next.
        side = shape[-1] if name == "translate_x" else shape[-2]
        low, high = support(distribution)
        cuts = np.arange(math.ceil(low * side), math.floor(high * side) + 1) / side
        if isinstance(distribution, Gaussian) and distribution.std * side < 1:
            cuts = np.append(cuts, np.linspace(low, high, 11))
        return _piecewise_rule(distribution, np.unique([low, *cuts, high]))
    return None


def _piecewise_rule(distribution: Uniform | Gaussian, cuts: np.ndarray) -> Rule:
    """Three Gauss-Legendre points a piece integrate degree 5, which covers a loss's variance."""
    points, weights = np.polynomial.legendre.leggauss(3)
    halves = np.diff(cuts)[:, None] / 2
    values = (cuts[:-1, None] + halves * (1 + points)).ravel()
    weights = (halves * weights).ravel()
    if isinstance(distribution, Gaussian):
        weights = weights * np.exp(-0.5 * ((values - distribution.mean) / distribution.std) ** 2)
    return torch.from_numpy(values), torch.from_numpy(weights / weights.sum())
