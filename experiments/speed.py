"""Throughput of the warp and of a training step, each beside a baseline. Needs the benchmark extra."""

from types import MethodType
from typing import Any

import kornia
import pyro
import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import InterpolationMode, RandomAffine

import ivae_da
from experiments.common import arguments, print_table
from experiments.timing import STEPS, rates, stepping, trainer_for
from ivae_da.data.dataset import Dataset
from ivae_da.models.base import Batch
from ivae_da.models.vae import VAE
from ivae_da.nn.distributions import posterior_from
from ivae_da.training.devices import choose_device


def plain_elbo(vae: VAE, batch: Batch) -> dict[str, Tensor]:
    """The same loss from the same networks, without Pyro's traces."""
    condition, views, _, noise = batch
    posterior = posterior_from(vae.encoder(views[:, 0]), vae.prior.size)
    decoded = vae.decoder(posterior.loc + posterior.stddev * noise[:, 0]).flatten(1)
    divergence = kl_divergence(
        Normal(posterior.loc, posterior.stddev), Normal(*vae.prior.location_and_scale(condition))
    )
    return {
        "reconstruction": -vae.noise(decoded).log_prob(views.flatten(1)).mean(),
        "divergence": divergence.sum(1).mean(),
    }


def augmentation_rows(data: Dataset, device: torch.device) -> list[list[str]]:
    images, policy = data.items(data.pick("train", 512)).to(device), ivae_da.Policy("paper")
    per_image = RandomAffine((0, 5), (0.1, 0.1), (0.8, 1.25), interpolation=InterpolationMode.BILINEAR)
    batched = kornia.augmentation.RandomAffine((0.0, 5.0), (0.1, 0.1), (0.8, 1.25), p=1.0)
    elastic = kornia.augmentation.RandomElasticTransform((15, 15), (4.0, 4.0), (0.3, 0.3), p=1.0)
    deforming = ivae_da.Policy("translate=0.1,rotate=0:5,zoom=0.8:1.25,elastic=0.05")
    ours, *theirs = rates(device, lambda: policy(images), lambda: list(map(per_image, images)), lambda: batched(images))
    compared = {"affine, against torchvision": (ours, theirs[0]), "affine, against kornia": (ours, theirs[1])}
    both = rates(device, lambda: deforming(images), lambda: elastic(batched(images)))
    compared["elastic and affine, against kornia"] = (both[0], both[1])
    return [
        [f"views/s, {name}", f"{512 * ours:,.0f}", f"{512 * rate:,.0f}", f"{ours / rate:.1f} times"]
        for name, (ours, rate) in compared.items()
    ]


def vae_rows(data: Dataset, device: torch.device, name: str, **settings: Any) -> list[list[str]]:
    ours, plain = trainer_for(data, device, **settings), trainer_for(data, device, **settings)
    plain.model.forward = MethodType(plain_elbo, plain.model)  # type: ignore[method-assign]
    with FlopCounterMode(display=False) as counter:
        ours.advance()
    square = torch.randn(2048, 2048, device=device)
    *calls, products = rates(device, stepping(ours), stepping(plain), lambda: square @ square)
    steps, plain_steps = (STEPS * rate for rate in calls)
    achieved, peak, batch = steps * counter.get_total_flops() / 1e9, products * 2 * 2048**3 / 1e9, ours.points
    return [
        [f"VAE GFLOP/s, {name}, against a 2048² product", f"{achieved:.0f}", f"{peak:.0f}", f"{achieved / peak:.0%}"],
        [
            f"VAE views/s, {name}, against no Pyro",
            f"{batch * steps:,.0f}",
            f"{batch * plain_steps:,.0f}",
            f"{plain_steps / steps - 1:+.1%} time",
        ],
    ]


def step_row(data: Dataset, device: torch.device, model: str, amp: bool) -> list[str]:
    trainer, square = trainer_for(data, device, model=model, amp=amp), torch.randn(2048, 2048, device=device)
    with FlopCounterMode(display=False) as counter:
        trainer.advance()
    calls, products = rates(device, stepping(trainer), lambda: square @ square)
    steps = STEPS * calls
    achieved, peak = steps * counter.get_total_flops() / 1e9, products * 2 * 2048**3 / 1e9
    return [
        f"{model}{' --amp' * amp} GFLOP/s, at {1000 / steps:.0f} ms a step",
        f"{achieved:.0f}",
        f"{peak:.0f}",
        f"{achieved / peak:.0%}",
    ]


def main() -> None:
    parser = arguments(__doc__, "speed")
    parser.add_argument("--data", default="sample")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    data, device = ivae_da.load_data(args.data), choose_device(args.device)
    rows = augmentation_rows(data, device)
    with pyro.validation_enabled(False):
        rows += [step_row(data, device, model, amp) for model in ("equivariant", "shape") for amp in (False, True)]
        rows += vae_rows(data, device, "defaults")
    print_table(["Measure", "ours", "baseline", "ratio"], rows)
