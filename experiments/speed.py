"""Throughput of the warp and of a training step, each beside a baseline. Needs the benchmark extra."""

from collections.abc import Callable

import kornia
import pyro
import torch
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import InterpolationMode, RandomAffine

import ivae_da
from experiments.common import arguments, print_table
from experiments.timing import STEPS, rates, stepping, trainer_for
from ivae_da.data.dataset import Dataset
from ivae_da.training.devices import choose_device

SQUARE_SIDE = 2048  # of the matrices whose product gives the processor's best rate
IMAGES = 512  # that are augmented at once


def augmentation_rows(data: Dataset, device: torch.device) -> list[list[str]]:
    """Compare the views that a policy makes in a second with those of torchvision and kornia."""
    images = data.items(data.pick("train", IMAGES)).to(device)
    affine = ivae_da.Policy("paper")
    deforming = ivae_da.Policy("translate=0.1,rotate=0:5,zoom=0.8:1.25,elastic=0.05")
    torchvision_affine = RandomAffine((0, 5), (0.1, 0.1), (0.8, 1.25), interpolation=InterpolationMode.BILINEAR)
    kornia_affine = kornia.augmentation.RandomAffine((0.0, 5.0), (0.1, 0.1), (0.8, 1.25), p=1.0)
    kornia_elastic = kornia.augmentation.RandomElasticTransform((15, 15), (4.0, 4.0), (0.3, 0.3), p=1.0)

    def row(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> list[str]:
        our_rate, their_rate = (IMAGES * rate for rate in rates(device, ours, theirs))
        return [f"views/s, {name}", f"{our_rate:,.0f}", f"{their_rate:,.0f}", f"{our_rate / their_rate:.1f} times"]

    return [
        row("affine, against torchvision", lambda: affine(images), lambda: list(map(torchvision_affine, images))),
        row("affine, against kornia", lambda: affine(images), lambda: kornia_affine(images)),
        row(
            "elastic and affine, against kornia",
            lambda: deforming(images),
            lambda: kornia_elastic(kornia_affine(images)),
        ),
    ]


def step_row(data: Dataset, device: torch.device, model: str, amp: bool) -> list[str]:
    """Compare the arithmetic that a training step gets done in a second with that of a large matrix product."""
    trainer = trainer_for(data, device, model=model, amp=amp)
    square = torch.randn(SQUARE_SIDE, SQUARE_SIDE, device=device)
    with FlopCounterMode(display=False) as counter:
        trainer.advance()
    calls, products = rates(device, stepping(trainer), lambda: square @ square)
    steps = STEPS * calls
    achieved = steps * counter.get_total_flops() / 1e9
    peak = products * 2 * SQUARE_SIDE**3 / 1e9
    name = f"{model} --amp" if amp else model
    return [
        f"{name} GFLOP/s, at {1000 / steps:.0f} ms a step",
        f"{achieved:.0f}",
        f"{peak:.0f}",
        f"{achieved / peak:.0%}",
    ]


def main() -> None:
    """Print the table."""
    parser = arguments(__doc__, "speed")
    parser.add_argument("--data", default="sample")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    data, device = ivae_da.load_data(args.data), choose_device(args.device)
    rows = augmentation_rows(data, device)
    with pyro.validation_enabled(False):
        rows += [
            step_row(data, device, model, amp) for model in ("vae", "equivariant", "shape") for amp in (False, True)
        ]
    print_table(["Measure", "ours", "baseline", "ratio"], rows)
