"""What each process does under torchrun, for test_devices.py."""

import os
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import torch

import ivae_da
from ivae_da.processes import joined_group
from ivae_da.training.trainer import Trainer
from tests.helpers import TINY, Counting, build, randomise, specimens, strokes

CASES = [
    {"model": "vae"},
    {"model": "flow"},
    {"model": "flow", "prior": "views"},
    {"preset": "paper", "latents": None, "amp": False},
]


def gradients(group, settings):
    torch.manual_seed(0)
    model, pairs = build(strokes(40), device="cpu", **(TINY | settings))
    trainer = Trainer(randomise(model, 0.05), pairs, group, torch.device("cpu"))
    trainer.advance()
    return [parameter.grad for parameter in trainer.parameters]


def main(data, folder):
    settings, advance = (
        {**TINY, "model": "shape", "latents": 6, "policy": "rotate=180", "steps": 20, "device": "cpu", "quiet": True},
        Trainer.advance,
    )

    def interrupted(trainer):
        if trainer.step == 6 and not trainer.group.leads:
            signal.raise_signal(signal.SIGTERM)
        return advance(trainer)

    with patch.object(torch.cuda, "is_available", return_value=True):  # where torch itself would choose NCCL
        group = (stack := ExitStack()).enter_context(joined_group())
    assert torch.distributed.get_backend() == "gloo" and group.largest(group.rank, -group.rank) == [1, 0]
    with stack:
        found = [gradients(group, case) for case in CASES]
        unbroken = ivae_da.fit(data, **settings)
        # A folder for each rank stands for machines that share no disk.
        out = folder / f"resumed-{group.rank}"
        with patch.object(Trainer, "advance", interrupted), suppress(ivae_da.TrainingStopped):
            ivae_da.fit(data, out=out, **settings)
        ivae_da.fit(out=out, resume=True, quiet=True)
        os.environ["XDG_CACHE_HOME"] = str(folder / f"cache-{group.rank}")
        solved = ivae_da.fit(specimens(300), backbone=Counting(), device="cpu", quiet=True)
        torch.save([torch.tensor(solved.encode()), Counting.seen], folder / f"solved-{group.rank}.pt")
        if group.leads:
            torch.save(found, folder / "gradients.pt")
            unbroken.save(folder / "unbroken")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
