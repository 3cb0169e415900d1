"""What the families of the VAE and the flow share: a prior that is an exponential family of a condition."""

from typing import Any

from torch import nn

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models.architectures import Networks, networks_for
from ivae_da.models.base import Model
from ivae_da.models.recipes import data_defaults
from ivae_da.nn.families import FAMILIES, Family
from ivae_da.nn.networks import Network
from ivae_da.nn.priors import LabelTable, NetworkPrior, RefittedPrior
from ivae_da.settings import Choices, ConditionalSettings


class ConditionalModel(Model):
    """A model whose prior the user chooses with `--condition`, `--family` and `--prior`, or gives as a module."""

    takes_custom_prior = True
    settings: ConditionalSettings

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        if data.is_images:
            axes = "principal"
        elif chosen.get("condition") != "none" and chosen.get("family") != "gaussian-mean":
            axes = "likelihood"  # which needs scales that vary
        else:
            axes = "raw"
        return data_defaults(data, chosen) | {"axes": axes}

    def check(self, data: Dataset, custom_views: bool) -> None:
        super().check(data, custom_views)
        if self.custom.conditioner is not None and (self.condition == "none" or self.settings.prior != "network"):
            raise UserError("your own lambda(x) needs --condition data or label, and takes the place of --prior")
        if self.custom.family is not None and self.settings.family != "gaussian":
            raise UserError("your own family takes the place of --family; drop one")
        if self.condition == "label" and len(data.classes) < 2:
            raise UserError(f"--condition label needs two or more classes, and {data.origin} has {len(data.classes)}")
        has_views = custom_views or self.policy.parameters or data.identities is not None
        if not self.is_images and self.condition == "data" and not has_views:
            raise UserError(
                "vectors need views: store them as `a` in an .npz, or pass --policy noise=STD, --same COLUMN, "
                "or --condition label or none"
            )

    def check_axes(self) -> None:
        scales_vary = self.settings.prior == "network" and self.condition != "none" and self.family.has_scale
        if not (self.settings.axes == "likelihood" and scales_vary):
            super().check_axes()

    @property
    def condition(self) -> str:  # type: ignore[override]
        """What the prior sees, as `--condition` chooses it."""
        return self.settings.condition

    @property
    def family(self) -> Family:
        """The prior's exponential family."""
        return self.custom.family or FAMILIES[self.settings.family]

    @property
    def prior_words(self) -> str:
        """What `method` says of the prior, starting with a space; or nothing if the prior has no condition."""
        if self.condition == "none":
            return ""
        given = "label" if self.condition == "label" else "clean item"
        return f" with a prior conditioned on the {given} (Khemakhem et al., 2020)"

    def network_prior(self, networks: Networks, learn_basis: bool = False) -> NetworkPrior:
        """Build the prior whose lambda is the user's network, or else one of ours."""
        latents = self.settings.latents
        if self.custom.conditioner is None:
            network = self._conditioner(networks, 2 * latents)
        else:
            network = Network(self.custom.conditioner, self.settings.amp)
        return NetworkPrior(self.family, latents, network, learn_basis)

    def new_refitted_prior(self, data: Dataset | None) -> RefittedPrior | None:
        if self.settings.axes != "likelihood":
            return None
        latents = self.settings.latents
        scales = self._conditioner(networks_for(self, latents, data), latents)
        return RefittedPrior(self.family, latents, scales, self.prior.raw_mean)

    def _conditioner(self, networks: Networks, outputs: int) -> nn.Module:
        """Build a network from B conditions to (B, outputs)."""
        if self.condition == "data":
            return Network(networks.conditioner(outputs), self.settings.amp)
        return LabelTable(len(self.classes) if self.condition == "label" else 1, outputs)
