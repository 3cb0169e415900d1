"""Put a module's parameters in Pyro's global store, where `SVI` looks for them."""

import itertools

import pyro
from pyro.params.param_store import param_with_module_name
from torch import nn


def register_parameters(module: nn.Module) -> None:
    """Register the module's parameters under the first free one of the names `IVAE_1`, `IVAE_2` and so on.

    Under a fixed name, a second model would be handed the first one's parameters, and would silently not train.
    """
    stored = dict(pyro.get_param_store().named_parameters())
    parameters = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    for number in itertools.count(1):
        prefix = f"{type(module).__name__}_{number}"
        named = {param_with_module_name(prefix, name): parameter for name, parameter in parameters.items()}
        if all(stored.get(name, parameter) is parameter for name, parameter in named.items()):
            break
    for name, parameter in named.items():
        pyro.param(name, parameter)
