"""What the VAE and the flow share: a prior that is an exponential family of a condition."""

from typing import Any

from torch import nn

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models.architectures import Networks
from ivae_da.models.base import Model
from ivae_da.models.recipes import data_defaults
from ivae_da.nn.networks import Network
from ivae_da.nn.priors import FAMILIES, Family, LabelTable, NetworkPrior, RefittedPrior
from ivae_da.settings import Choices, ConditionalSettings


class Conditional(Model):
    settings: ConditionalSettings

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        scales_vary = chosen.get("condition") != "none" and chosen.get("family") != "gaussian-mean"
        axes = "principal" if data.is_images else "likelihood" if scales_vary else "raw"
        return {**data_defaults(data, chosen), "axes": axes}

    def check(self, data: Dataset, own_views: bool) -> None:
        super().check(data, own_views)
        if self.custom.conditioner is not None and (self.condition == "none" or self.settings.prior != "network"):
            raise UserError("your own lambda(x) needs --condition data or label, and takes the place of --prior")
        if self.custom.family is not None and self.settings.family != "gaussian":
            raise UserError("your own family takes the place of --family; drop one")
        if self.condition == "label" and len(data.classes) < 2:
            raise UserError(f"--condition label needs two or more classes, and {data.origin} has {len(data.classes)}")
        has_things = data.identities is not None
        if not self.is_images and self.condition == "data" and not (own_views or self.policy.parameters or has_things):
            raise UserError(
                "vectors need views: store them as `a` in an .npz, or pass --policy noise=STD, --same COLUMN, "
                "or --condition label or none"
            )

    def check_axes(self) -> None:
        has_scales = self.settings.prior == "network" and self.condition != "none" and self.family.has_scale
        if self.settings.axes != "likelihood" or not has_scales:
            super().check_axes()

    @property
    def condition(self) -> str:  # type: ignore[override]
        return self.settings.condition

    @property
    def family(self) -> Family:
        return self.custom.family or FAMILIES[self.settings.family]

    @property
    def conditioning(self) -> str:
        """For the methods."""
        given = "label" if self.condition == "label" else "clean item"
        return "" if self.condition == "none" else f" with a prior conditioned on the {given} (Khemakhem et al., 2020)"

    def network_prior(self, networks: Networks, learn_basis: bool = False) -> NetworkPrior:
        n, own = self.settings.latents, self.custom.conditioner
        network = self._conditioner(networks, 2 * n) if own is None else Network(own, self.settings.amp)
        return NetworkPrior(self.family, n, network, learn_basis)

    def new_refitted_prior(self, data: Dataset | None) -> RefittedPrior | None:
        if self.settings.axes != "likelihood":
            return None
        scales = self._conditioner(self.networks(data), self.settings.latents)
        return RefittedPrior(self.family, self.settings.latents, scales, self.prior.raw_mean)

    def _conditioner(self, networks: Networks, outputs: int) -> nn.Module:
        if self.condition != "data":
            return LabelTable(len(self.classes) if self.condition == "label" else 1, outputs)
        width, depth = self.settings.width, self.settings.depth
        if self.is_images:
            width, depth = max(1, width // 2), min(depth, 2)
        return Network(self.on_ink(networks.encoder(width, depth, outputs)), self.settings.amp)
