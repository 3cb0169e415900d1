"""The pose of an image: a policy's continuous parameters, as coordinates that a model can learn."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.augment.elastic import MODES, displacement, mode_shapes, restore
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import MODE_DRAWS, Parameters, Places, Recolour, Term, Warp
from ivae_da.augment.warp import Step, recolour, resample, warp_steps

SHIFTS = ("translate_x", "translate_y")
PLACE = (*SHIFTS, "rotate")  # the terms that say where an object lies, and leave its size and form alone
SIZE = ("zoom", "stretch_x", "stretch_y")  # the terms that say how large an object is
CROP_TERMS = ("zoom", *SHIFTS)  # a crop has no coordinate of its own, since it equals a zoom and two shifts
MIN_FACTOR = 0.05  # a factor such as a zoom stays between this and its reciprocal
UNIT_DRAWS = 4096  # the views that are drawn to measure each coordinate's unit
SHAPE_UNIT = 0.04  # the displacement, as a share of the side, when every coordinate of shape is about 1


class Pose(nn.Module):
    """The space of the poses that a policy gives to images. It converts, composes, applies and undoes them.

    A batch of poses is a tensor (B, P), with a column for each term. A coordinate of 0 does nothing, and 1 is about
    as far as the policy reaches. A factor, such as a zoom, is measured by its logarithm.

    Arguments:
        policy: The policy whose terms become coordinates.
        shape: The images' shape (C, H, W).
        compass: Whether the angle runs around the whole circle, so that a coordinate of 1 is 180 degrees.

    Attributes:
        terms: The terms with a coordinate: each that the policy varies, that can be undone, and that is no switch.
        names: The names of those terms.
        units: The value of each term, or its logarithm, at a coordinate of 1. It is shaped (P,).
        size: The images' height and width.
        is_circular: Whether there is an angle, and it runs around the whole circle.
        deformations: How many further coordinates come before those of the terms. `PoseAndShape` has some.
    """

    units: Tensor
    deformations = 0

    def __init__(self, policy: Policy, shape: tuple[int, ...], compass: bool = False) -> None:
        super().__init__()
        self.padding = policy.padding
        self.size = (shape[-2], shape[-1])
        self.terms = _terms_with_a_coordinate(policy, channels=shape[0])
        self.names = [term.name for term in self.terms]
        self.is_circular = compass and "rotate" in self.names
        self.register_buffer("units", torch.ones(len(self.terms)))
        if self.terms:
            self.units = self._measure_units(policy)
        if self.is_circular:
            self.units[self.names.index("rotate")] = 180.0

    def _measure_units(self, policy: Policy) -> Tensor:
        """Return how far the policy reaches in each term (P,). `units` must still be 1."""
        drawn = Pose.of(self, policy.draw(UNIT_DRAWS, torch.Generator().manual_seed(0)))
        # Uniform values from -r to r have the mean square r^2 / 3. Views whose alternative lacks a term do not count.
        counts = drawn.count_nonzero(0).clamp_min(1)
        return (3 * drawn.square().sum(0) / counts).sqrt().clamp_min(1e-6)

    @property
    def has_mean(self) -> Tensor:
        """Whether each coordinate can be averaged. An angle that runs around the whole circle cannot."""
        of_terms = [name != "rotate" or not self.is_circular for name in self.names]
        return torch.tensor([True] * self.deformations + of_terms)

    def of(self, parameters: Parameters) -> Tensor:
        """Return the poses (B, P) of the views with these parameters, if their images had the pose 0."""
        pose = self._coordinates(parameters)
        if "crop" not in parameters:
            return pose
        share = parameters["crop"]
        slack = (share - 1) / (2 * share)
        as_other_terms = {
            "zoom": 1 / share,
            "translate_x": slack * parameters["crop_x"],
            "translate_y": slack * parameters["crop_y"],
        }
        # A subclass's `compose` would expect its own, longer coordinates.
        return Pose.compose(self, pose, self._coordinates(as_other_terms))

    def _coordinates(self, parameters: Parameters) -> Tensor:
        """Return the terms' coordinates (B, P), with 0 for a term that `parameters` lacks. A crop is ignored."""
        zeros = torch.zeros_like(next(iter(parameters.values())))
        columns = []
        for term in self.terms:
            if term.name not in parameters:
                columns.append(zeros)
            elif _is_factor(term):
                columns.append(parameters[term.name].clamp_min(MIN_FACTOR).log())
            else:
                columns.append(parameters[term.name])
        return torch.stack(columns, 1) / self.units

    def values(self, pose: Tensor) -> dict[str, Tensor]:
        """Return the policy's parameters, each shaped (B,), for poses (B, P), clamped to each term's bounds."""
        log_limit = -math.log(MIN_FACTOR)
        columns = (pose[:, -len(self.terms) :] * self.units).unbind(1)
        return {
            term.name: column.clamp(-log_limit, log_limit).exp() if _is_factor(term) else column.clamp(*term.bounds)
            for term, column in zip(self.terms, columns)
        }

    def _sides(self) -> dict[str, int]:
        """Return, for each shift, the side in pixels that it is a share of."""
        height, width = self.size
        return {"translate_x": width, "translate_y": height}

    def in_natural_units(self, pose: Tensor) -> Tensor:
        """Convert poses (B, P) to the units that a reader expects: degrees, factors, and pixels for the shifts."""
        sides = self._sides()
        return torch.stack([values * sides.get(name, 1) for name, values in self.values(pose).items()], 1)

    def reaches(self) -> list[float]:
        """Return what a coordinate of 1 means for each term, in that term's `unit`."""
        sides = self._sides()
        return [unit * sides.get(name, 1) for name, unit in zip(self.names, self.units.tolist())]

    def compose(self, outer: Tensor, inner: Tensor) -> Tensor:
        """Return the poses (B, P) of images that had the poses `inner` (B, P), and were then given `outer` (B, P).

        Coordinates add, except that `outer` carries the inner shift along, and that stretching changes a shear.
        That is exact for shifts with zoom and rotation, and for shifts with stretches and small shears.
        """
        total = dict(zip(self.names, (outer + inner).unbind(1)))
        outer_values = self.values(outer)
        inner_columns = dict(zip(self.names, inner.unbind(1)))
        if any(name in total for name in SHIFTS):
            total |= self._carried_shifts(outer_values, inner_columns)
        widening = outer_values.get("stretch_x", 1.0) / outer_values.get("stretch_y", 1.0)
        for name, factor in (("shear_x", widening), ("shear_y", 1 / widening)):
            if name in total:
                total[name] = total[name] + inner_columns[name] * (factor - 1)
        return torch.stack(list(total.values()), 1)

    def _carried_shifts(self, outer_values: Parameters, inner_columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the shifts' coordinates (B,) of the point to which the outer warp carries the inner centre."""
        units = dict(zip(self.names, self.units))
        pixels_per_unit = {name: units[name] * side for name, side in self._sides().items() if name in units}
        in_pixels = {name: inner_columns[name] * pixels for name, pixels in pixels_per_unit.items()}
        zeros = torch.zeros_like(next(iter(in_pixels.values())))
        x = in_pixels.get("translate_x", zeros)
        y = in_pixels.get("translate_y", zeros)
        centre = Places(x, y, torch.ones_like(x), *self.size)
        # An effect maps a place to where it is read from. So the effect of the inverse maps it to where it goes.
        for term, values in self._undoing(outer_values):
            if term.affine:
                centre = term.effect(centre, *values)
        moved = {"translate_x": centre.x, "translate_y": centre.y}
        return {name: moved[name] / pixels for name, pixels in pixels_per_unit.items()}

    def steps(self, pose: Tensor) -> list[Step]:
        """Return the steps for `resample` that give images the poses (B, P)."""
        return warp_steps(self.values(pose))

    def undoing_steps(self, pose: Tensor) -> list[Step]:
        """Return the steps for `resample` that take the poses (B, P) away from images."""
        return self._undoing(self.values(pose))

    def apply_to(self, images: Tensor, pose: Tensor, mode: str = "bilinear") -> Tensor:
        """Give images (B, C, H, W) the poses (B, P): warp them with the interpolation `mode`, and recolour them."""
        warped = resample(images, self.steps(pose), self.padding, mode)
        return recolour(warped, self.values(pose))

    def undo(self, images: Tensor, pose: Tensor) -> Tensor:
        """Take the poses (B, P) away from images (B, C, H, W). This inverts `apply_to`, as far as that can be done."""
        values = self.values(pose)
        for term in reversed(terms_among(values, Recolour)):
            if term.linear:  # what was clipped cannot be undone
                images = recolour(images, {term.name: _inverse(term, values)})
        return resample(images, self.undoing_steps(pose), self.padding)

    def _undoing(self, values: Parameters) -> list[Step]:
        return [(term, [_inverse(term, values)]) for term in terms_among(values, Warp)]


def _terms_with_a_coordinate(policy: Policy, channels: int) -> list[Term]:
    varied = {name for name in policy.parameters if policy.reach(name) != (policy.neutral[name], policy.neutral[name])}
    if "crop" in varied:
        varied.update(CROP_TERMS)
    return [
        term
        for term in terms_among(varied, Term)
        if term.inverse is not None and not term.switch and (channels == 3 or not term.needs_colour)
    ]


def _is_factor(term: Term) -> bool:
    """Return whether a term multiplies, as a zoom does. Such a term does nothing at 1, and the others at 0."""
    return term.neutral != 0


def _inverse(term: Term, values: Parameters) -> Tensor:
    """Return the values (B,) of a term that undo its given values."""
    assert term.inverse is not None  # or it would have no coordinate
    return term.inverse(values[term.name])


class PoseAndShape(Pose):
    """A pose with a shape before it, so that a batch of coordinates is shaped (B, S + P).

    The S coordinates of shape weigh the widest modes of `elastic`. They deform the picture before its pose is applied.

    Arguments:
        deformations: S. The other arguments are those of `Pose`.

    Attributes:
        shapes: The modes' patterns (MODES / 2, NODES, NODES), at a coordinate of 1.
    """

    shapes: Tensor

    def __init__(
        self, policy: Policy, shape: tuple[int, ...], compass: bool = False, deformations: int = MODES
    ) -> None:
        super().__init__(policy, shape, compass)
        self.deformations = deformations
        (self.elastic,) = terms_among({"elastic"}, Warp)
        self.register_buffer("shapes", SHAPE_UNIT * mode_shapes())

    def nodes(self, pose: Tensor) -> Tensor:
        """Return the displacement (B, 2, NODES, NODES) that the shape in coordinates (B, S + P) stands for."""
        return displacement(pose[:, : self.deformations], self.shapes)

    def of(self, parameters: Parameters) -> Tensor:
        """Return the coordinates (B, S + P) of the views with these parameters. Without `elastic`, the shape is 0."""
        pose = super().of({name: values for name, values in parameters.items() if name != MODE_DRAWS})
        if MODE_DRAWS not in parameters:
            return functional.pad(pose, (self.deformations, 0))
        shape = parameters[MODE_DRAWS][:, : self.deformations] * parameters["elastic"][:, None] / SHAPE_UNIT
        return torch.cat([shape, pose], 1)

    def compose(self, outer: Tensor, inner: Tensor) -> Tensor:
        """Compose coordinates (B, S + P): the poses as `Pose` does, and the shapes by adding them.

        Adding shapes is right to first order. Training needs no more, since it compares the warps themselves.
        """
        count = self.deformations
        shape = outer[:, :count] + inner[:, :count]
        pose = super().compose(outer[:, count:], inner[:, count:])
        return torch.cat([shape, pose], 1)

    def steps(self, pose: Tensor) -> list[Step]:
        return [*super().steps(pose), (self.elastic, [self.nodes(pose)])]

    def undoing_steps(self, pose: Tensor) -> list[Step]:
        inverse_elastic = replace(self.elastic, effect=restore)
        return [(inverse_elastic, [self.nodes(pose)]), *super().undoing_steps(pose)]
