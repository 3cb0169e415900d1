"""A policy's continuous parameters as coordinates: the pose of an image."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.augment.elastic import displacement, mode_shapes, restore
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import MODE_DRAWS, Parameters, Places, Recolour, Term, Warp
from ivae_da.augment.warp import Step, recolour, resample, warp_steps

SHIFTS = ("translate_x", "translate_y")
PLACE, SIZE = (*SHIFTS, "rotate"), ("zoom", "stretch_x", "stretch_y")
CROPPED = ("zoom", *SHIFTS)  # a crop is these three
MIN_FACTOR = 0.05
DRAWS = 4096
SHAPE_UNIT = 0.04  # of the side: the displacement when every coordinate of shape is about 1


class Pose(nn.Module):
    """A pose is shaped (B, P): 0 does nothing, and 1 is about the policy's reach. Factors count by their logarithm.

    Attributes:
        terms: Those with a coordinate: every one that the policy varies, that can be undone, and that is no switch.
        is_circular: Whether the angle is read around the whole circle.
        deformations: How many further coordinates come before those of the terms.
    """

    units: Tensor
    deformations = 0

    def __init__(self, policy: Policy, shape: tuple[int, ...], compass: bool = False) -> None:
        super().__init__()
        self.padding, self.size = policy.padding, (shape[-2], shape[-1])
        reach = {name: policy.reach(name) for name in policy.parameters}
        varied = {name for name, (low, high) in reach.items() if not low == high == policy.neutral[name]}
        self.terms = [
            term
            for term in terms_among(varied | set(CROPPED if "crop" in varied else ()), Term)
            if term.inverse and not term.switch and (shape[0] == 3 or not term.needs_colour)
        ]
        self.names = [term.name for term in self.terms]
        self.is_circular = compass and "rotate" in self.names
        self.register_buffer("units", torch.ones(len(self.terms)))
        if self.terms:
            drawn = Pose.of(self, policy.draw(DRAWS, torch.Generator().manual_seed(0)))
            self.units = (3 * drawn.square().sum(0) / drawn.count_nonzero(0).clamp_min(1)).sqrt().clamp_min(1e-6)
        if self.is_circular:
            self.units[self.names.index("rotate")] = 180.0

    @property
    def has_mean(self) -> Tensor:
        """For each coordinate. An angle on the whole circle has none."""
        on_line = [name != "rotate" or not self.is_circular for name in self.names]
        return torch.tensor([True] * self.deformations + on_line)

    def of(self, parameters: Parameters) -> Tensor:
        """The pose that a view with these parameters has, if its image had none."""
        pose = self._coordinates(parameters)
        if "crop" not in parameters:
            return pose
        share = parameters["crop"]
        slack = (share - 1) / (2 * share)
        cropped = dict(zip(CROPPED, (1 / share, slack * parameters["crop_x"], slack * parameters["crop_y"])))
        return Pose.compose(self, pose, self._coordinates(cropped))

    def _coordinates(self, parameters: Parameters) -> Tensor:
        zeros = torch.zeros_like(next(iter(parameters.values())))
        columns = [
            (parameters[term.name].clamp_min(MIN_FACTOR).log() if term.neutral else parameters[term.name])
            if term.name in parameters
            else zeros
            for term in self.terms
        ]
        return torch.stack(columns, 1) / self.units

    def values(self, pose: Tensor) -> dict[str, Tensor]:
        """The policy's parameters for a pose, within each term's bounds."""
        limit = -math.log(MIN_FACTOR)
        return {
            term.name: column.clamp(-limit, limit).exp() if term.neutral else column.clamp(*term.bounds)
            for term, column in zip(self.terms, (pose[:, -len(self.terms) :] * self.units).unbind(1))
        }

    def in_own_units(self, pose: Tensor) -> Tensor:
        """Degrees, factors, and for the shifts pixels."""
        sides = dict(zip(SHIFTS, reversed(self.size)))
        return torch.stack([values * sides.get(name, 1) for name, values in self.values(pose).items()], 1)

    def reaches(self) -> list[float]:
        """What a coordinate of 1 is, in its term's unit."""
        sides = dict(zip(SHIFTS, reversed(self.size)))
        return [unit * sides.get(name, 1) for name, unit in zip(self.names, self.units.tolist())]

    def compose(self, outer: Tensor, inner: Tensor) -> Tensor:
        """The pose of an image that had `inner`, and was then given `outer`.

        Coordinates add, except that `outer` carries the inner shift along, and that stretching changes a shear.
        That is exact for shifts with zoom and rotation, and for shifts with stretches and small shears.
        """
        total, given = dict(zip(self.names, (outer + inner).unbind(1))), self.values(outer)
        before, units = dict(zip(self.names, inner.unbind(1))), dict(zip(self.names, self.units))
        if shifts := [name for name in SHIFTS if name in total]:
            sides = dict(zip(SHIFTS, reversed(self.size)))
            x, y = (
                before[name] * (units[name] * sides[name]) if name in shifts else 0 * inner[:, 0] for name in SHIFTS
            )
            centre = Places(x, y, torch.ones_like(x), *self.size)
            for term, values in self._undoing(given):  # what undoes a term reads from where the term writes to
                centre = term.effect(centre, *values) if term.affine else centre
            moved = dict(zip(SHIFTS, (centre.x, centre.y)))
            total |= {name: moved[name] / (units[name] * sides[name]) for name in shifts}
        widening = given.get("stretch_x", 1.0) / given.get("stretch_y", 1.0)
        for name, factor in (("shear_x", widening), ("shear_y", 1 / widening)):
            if name in total:
                total[name] = total[name] + before[name] * (factor - 1)
        return torch.stack(list(total.values()), 1)

    def steps(self, pose: Tensor) -> list[Step]:
        return warp_steps(self.values(pose))

    def undoing_steps(self, pose: Tensor) -> list[Step]:
        return self._undoing(self.values(pose))

    def apply_to(self, images: Tensor, pose: Tensor, mode: str = "bilinear") -> Tensor:
        return recolour(resample(images, self.steps(pose), self.padding, mode), self.values(pose))

    def undo(self, images: Tensor, pose: Tensor) -> Tensor:
        values = self.values(pose)
        for term in reversed(terms_among(values, Recolour)):
            if term.linear:  # what was clipped cannot be undone
                images = recolour(images, {term.name: _inverse(term, values)})
        return resample(images, self.undoing_steps(pose), self.padding)

    def _undoing(self, values: Parameters) -> list[tuple[Warp, list[Tensor]]]:
        return [(term, [_inverse(term, values)]) for term in terms_among(values, Warp)]


def _inverse(term: Term, values: Parameters) -> Tensor:
    assert term.inverse is not None
    return term.inverse(values[term.name])


class PoseAndShape(Pose):
    """The first coordinates are the widest modes of `elastic`, which act on the picture before its pose does."""

    shapes: Tensor

    def __init__(self, policy: Policy, shape: tuple[int, ...], compass: bool, deformations: int) -> None:
        super().__init__(policy, shape, compass)
        self.deformations, self.elastic = deformations, terms_among({"elastic"}, Warp)[0]
        self.register_buffer("shapes", SHAPE_UNIT * mode_shapes())

    def nodes(self, pose: Tensor) -> Tensor:
        return displacement(pose[:, : self.deformations], self.shapes)

    def of(self, parameters: Parameters) -> Tensor:
        pose = super().of({name: values for name, values in parameters.items() if name != MODE_DRAWS})
        if MODE_DRAWS not in parameters:
            return functional.pad(pose, (self.deformations, 0))
        return torch.cat(
            [parameters[MODE_DRAWS][:, : self.deformations] * parameters["elastic"][:, None] / SHAPE_UNIT, pose], 1
        )

    def compose(self, outer: Tensor, inner: Tensor) -> Tensor:
        """Deformations add to first order. Training has no need of more, since it compares the warps themselves."""
        count = self.deformations
        return torch.cat([outer[:, :count] + inner[:, :count], super().compose(outer[:, count:], inner[:, count:])], 1)

    def steps(self, pose: Tensor) -> list[Step]:
        return [*super().steps(pose), (self.elastic, [self.nodes(pose)])]

    def undoing_steps(self, pose: Tensor) -> list[Step]:
        return [(replace(self.elastic, effect=restore), [self.nodes(pose)]), *super().undoing_steps(pose)]
