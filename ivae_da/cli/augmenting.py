"""The commands that need a policy and no run: `augment`, `moments` and `regress`."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from ivae_da import Policy, api
from ivae_da.cli import outputs
from ivae_da.cli.parser import given
from ivae_da.errors import UserError
from ivae_da.settings import DEFAULT_DATA, data_fields

if TYPE_CHECKING:
    from ivae_da.data.dataset import Dataset


def augment(arguments: Namespace) -> None:
    """Draw a few items above their augmented views."""
    outputs.require_output(arguments.out, outputs.PICTURES, outputs.inputs_of(arguments))
    data, policy = _data_and_policy(arguments, images_only=False)
    print(api.draw_views(arguments.out, data, policy, arguments.seed))


def moments(arguments: Namespace) -> None:
    """Write the mean and the variance of each image's views, and a picture of a few."""
    picture = arguments.out.with_suffix(".png")
    outputs.require_output(arguments.out, (".npz",), outputs.inputs_of(arguments))
    outputs.require_output(picture, (".png",), outputs.inputs_of(arguments))
    data, policy = _data_and_policy(arguments)
    result = api.moments_of(data, policy, split=arguments.split, size=arguments.size)
    print(result.save(arguments.out))
    print(result.save(picture))


def regress(arguments: Namespace) -> None:
    """Fit a linear classifier on augmented images, and print its accuracy."""
    data, policy = _data_and_policy(arguments)
    result = api.regress(data, policy, **given(arguments, ("size", "samples", "ridge", "precision", "seed")))
    print(json.dumps(result.to_dict()) if arguments.json else result)


def _data_and_policy(arguments: Namespace, images_only: bool = True) -> tuple["Dataset", Policy]:
    Policy(arguments.policy)  # a mistyped policy should not wait for the data
    data = api.load_data(arguments.data or DEFAULT_DATA, **given(arguments, data_fields()))
    if images_only and not data.is_images:
        raise UserError(
            f"{data.origin} holds vectors, and `{arguments.command}` takes images shaped (N, H, W) or (N, C, H, W)"
        )
    return data, Policy(arguments.policy, data.padding)
