"""Quadrature over a policy: weighted values of its parameters that stand in for their distribution.

An expectation over the policy's views is then a weighted sum over these values, which are called nodes.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.augment.elastic import MODES
from ivae_da.augment.parsing import Alternative
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import MODE_DRAWS, Discrete, Distribution, Gaussian, Term, Uniform, Warp, support
from ivae_da.errors import UserError

NODES = 1024  # the default number of Sobol points for each alternative of a policy
MAX_GRID_FACTOR = 16  # an alternative may get this many times the nodes that were asked for, to be summed exactly
GAUSS_POINTS = 3  # a Gauss rule with three points is exact up to degree 5, which covers the variance of a squared loss
NARROW_GAUSSIAN_CUTS = 11  # the further cuts for a Gaussian shift under a pixel, whose density bends within one
COLOUR_FACTORS = ("brightness", "contrast", "saturation")  # a view is linear in each of these parameters
KEEPS_PIXEL_GRID = {"hflip", "vflip", "translate_x", "translate_y"}  # the warps that keep pixels one pixel apart

Rule = tuple[Tensor, Tensor]  # the values (K,) of one parameter, and their weights (K,)


@dataclass
class Nodes:
    """The K nodes of one alternative of a policy.

    Attributes:
        parameters: Each parameter's values (K,), by name.
        weights: The nodes' weights (K,). Those of all the alternatives together sum to 1.
        noise: The deviation of the alternative's noise, whose moments are known and need no nodes.
    """

    parameters: dict[str, Tensor]
    weights: Tensor
    noise: float


def quadrature(policy: Policy, shape: tuple[int, ...], nodes: int = NODES) -> list[Nodes]:
    """Return the nodes of each alternative of a policy, for images of shape (C, H, W).

    The sums are exact where a view is piecewise linear in the parameters. Elsewhere they use `nodes` Sobol points.
    """
    policy.require_fits(shape)
    if nodes < 1:
        raise UserError(f"nodes must be at least 1, not {nodes}")
    for term in terms_among(policy.parameters, Term):
        if not term.linear:
            raise UserError(f"{term.name} is not linear in the image, so it has no analytic moments; leave it out")
    result = []
    for index, recipe in enumerate(policy.recipes):
        without_noise = {name: distribution for name, distribution in recipe.items() if name != "noise"}
        parameters, weights = _recipe_nodes(without_noise, shape, nodes, seed=index)
        noise = support(recipe["noise"])[0] if "noise" in recipe else 0.0
        result.append(Nodes(parameters, weights / len(policy.recipes), noise))
    return result


def _recipe_nodes(
    recipe: Alternative, shape: tuple[int, ...], nodes: int, seed: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Return one alternative's parameters and weights: every Sobol point with every value of each exact rule."""
    rules = _affordable_rules(recipe, shape, nodes)
    sampled = {name: distribution for name, distribution in recipe.items() if name not in rules}
    parameters, weights = _sobol_nodes(sampled, MODES if "elastic" in recipe else 0, nodes, seed)
    for name, (values, rule_weights) in rules.items():
        parameters = {other: column.repeat_interleave(len(values), 0) for other, column in parameters.items()}
        parameters[name] = values.repeat(len(weights))
        weights = weights.outer(rule_weights).flatten()
    return parameters, weights


def _affordable_rules(recipe: Alternative, shape: tuple[int, ...], nodes: int) -> dict[str, Rule]:
    """Choose the parameters to sum exactly: all if that can be afforded, or else the discrete ones, or else none."""
    keeps_grid = all(term.name in KEEPS_PIXEL_GRID for term in terms_among(recipe, Warp))
    rules = {}
    for name, distribution in recipe.items():
        rule = _exact_rule(name, distribution, shape, keeps_grid)
        if rule is not None:
            rules[name] = rule
    if len(rules) == len(recipe) and _grid_size(rules) <= MAX_GRID_FACTOR * nodes:
        return rules
    discrete = {name: rule for name, rule in rules.items() if isinstance(recipe[name], Discrete)}
    return discrete if _grid_size(discrete) <= MAX_GRID_FACTOR else {}


def _grid_size(rules: dict[str, Rule]) -> int:
    """Count the combinations of the rules' values."""
    return math.prod(len(values) for values, _ in rules.values())


def _sobol_nodes(sampled: Alternative, modes: int, nodes: int, seed: int) -> tuple[dict[str, Tensor], Tensor]:
    """Return equally weighted quasi-random values of these parameters, and of so many modes of `elastic`."""
    one = torch.ones(1, dtype=torch.float64)
    if not sampled and not modes:
        return {}, one
    engine = torch.quasirandom.SobolEngine(len(sampled) + modes, scramble=True, seed=seed)
    levels = engine.draw(nodes, dtype=torch.float64)
    parameters = {name: sampled[name].quantile(level) for name, level in zip(sampled, levels.T)}
    if modes:
        parameters[MODE_DRAWS] = Gaussian(0, 1).quantile(levels[:, len(sampled) :])
    return parameters, one.expand(nodes) / nodes


def _exact_rule(name: str, distribution: Distribution, shape: tuple[int, ...], keeps_grid: bool) -> Rule | None:
    """Return a rule that integrates over one parameter exactly, or None if there is none."""
    if isinstance(distribution, Discrete):
        values, weights = torch.tensor([distribution.values, distribution.weights], dtype=torch.float64)
        return values[weights > 0], weights[weights > 0]
    if name in COLOUR_FACTORS and isinstance(distribution, Gaussian):
        points, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(GAUSS_POINTS))
        return distribution.mean + distribution.std * points, weights / weights.sum()
    if name in COLOUR_FACTORS:
        return _piecewise_rule(distribution, np.array(support(distribution)))
    if name.startswith("translate") and keeps_grid:
        return _shift_rule(distribution, side=shape[-1] if name == "translate_x" else shape[-2])
    return None


def _shift_rule(distribution: Uniform | Gaussian, side: int) -> Rule:
    """Return the rule for a shift. Bilinear interpolation is linear in it between one whole pixel and the next."""
    low, high = support(distribution)
    cuts = np.arange(math.ceil(low * side), math.floor(high * side) + 1) / side
    if isinstance(distribution, Gaussian) and distribution.std * side < 1:
        cuts = np.append(cuts, np.linspace(low, high, NARROW_GAUSSIAN_CUTS))
    return _piecewise_rule(distribution, np.unique([low, *cuts, high]))


def _piecewise_rule(distribution: Uniform | Gaussian, cuts: np.ndarray) -> Rule:
    """Return a Gauss-Legendre rule on each piece between two cuts, weighted by the distribution's density."""
    points, weights = np.polynomial.legendre.leggauss(GAUSS_POINTS)
    half_widths = np.diff(cuts)[:, None] / 2
    values = (cuts[:-1, None] + half_widths * (1 + points)).ravel()
    weights = (half_widths * weights).ravel()
    if isinstance(distribution, Gaussian):
        weights = weights * np.exp(-0.5 * ((values - distribution.mean) / distribution.std) ** 2)
    return torch.from_numpy(values), torch.from_numpy(weights / weights.sum())
