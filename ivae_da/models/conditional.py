"""What the builders of models with a conditional exponential family share."""

from typing import Any

from torch import nn

from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.models.base import Model
from ivae_da.models.builder import Builder
from ivae_da.models.networks.layers import Network, Networks
from ivae_da.models.priors.conditional import LabelTable, NetworkPrior, RefittedPrior
from ivae_da.models.priors.families import FAMILIES
from ivae_da.models.recipes import data_defaults
from ivae_da.settings.choices import Choices
from ivae_da.settings.models import ConditionalSettings


class ConditionalBuilder(Builder[ConditionalSettings]):
    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        scales_vary = chosen.get("condition") != "none" and chosen.get("family") != "gaussian-mean"
        axes = "principal" if data.is_images else "likelihood" if scales_vary else "raw"
        return {**data_defaults(data, chosen), "axes": axes}

    def check(self, data: Dataset, own_views: bool) -> None:
        super().check(data, own_views)
        if self.condition == "label" and len(data.classes) < 2:
            raise UserError(f"--condition label needs two or more classes, and {data.origin} has {len(data.classes)}")
        if not self.is_images and self.condition == "data" and not own_views and not self.policy.parameters:
            raise UserError(
                "vectors need views: store them as `a` in an .npz, or pass --policy noise=STD, "
                "or --condition label or none"
            )

    def check_axes(self) -> None:
        has_scales = (
            self.settings.prior != "views" and self.condition != "none" and FAMILIES[self.settings.family].has_scale
        )
        if self.settings.axes != "likelihood" or not has_scales:
            super().check_axes()

    @property
    def condition(self) -> str:
        return self.settings.condition

    def network_prior(self, networks: Networks, learn_basis: bool = False) -> NetworkPrior:
        n = self.settings.latents
        return NetworkPrior(FAMILIES[self.settings.family], n, self._conditioner(networks, 2 * n), learn_basis)

    def refitted_prior(self, model: Model, data: Dataset | None) -> RefittedPrior | None:
        if self.settings.axes != "likelihood":
            return None
        scales = self._conditioner(self.networks(data), model.code)
        return RefittedPrior(model.prior.family, model.code, scales, model.prior.raw_mean)

    def _conditioner(self, networks: Networks, outputs: int) -> nn.Module:
        if self.condition != "data":
            return LabelTable(len(self.classes) if self.condition == "label" else 1, outputs)
        width, depth = self.settings.width, self.settings.depth
        if self.is_images:
            width, depth = max(1, width // 2), min(depth, 2)
        return Network(self.on_ink(networks.encoder(width, depth, outputs)), self.settings.amp)
