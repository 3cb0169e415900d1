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
from ivae_da.settings import DecoderSettings
from ivae_da.training import decoding
from ivae_da.training.trainer import Trainer
from tests.helpers import TINY, Counting, build, randomise, specimens, strokes

CASES = [
    {"model": "vae"},
    {"model": "flow"},
    {"model": "flow", "prior": "views"},
    {"preset": "paper", "latents": None, "amp": False},
]


def gradients(group, settings):
    """Return the gradients of one step, averaged over the group."""
    torch.manual_seed(0)
    model, pairs = build(strokes(40), device="cpu", **(TINY | settings))
    trainer = Trainer(randomise(model, 0.05), pairs, group, torch.device("cpu"))
    trainer.advance()
    return [parameter.grad for parameter in trainer.parameters]


def train_with_and_without_a_stop(group, data, folder):
    """Train once without a stop, and once with a signal that only the second process gets, and then resume."""
    settings = TINY | {"model": "shape", "latents": 6, "policy": "rotate=180", "steps": 20, "device": "cpu"}
    advance = Trainer.advance

    def interrupted(trainer):
        if trainer.step == 6 and not trainer.group.leads:
            signal.raise_signal(signal.SIGTERM)
        return advance(trainer)

    unbroken = ivae_da.fit(data, quiet=True, **settings)
    if group.leads:
        unbroken.save(folder / "unbroken")
    out = folder / f"resumed-{group.rank}"  # a folder for each rank stands for machines that share no disk
    with patch.object(Trainer, "advance", interrupted), suppress(ivae_da.TrainingStopped):
        ivae_da.fit(data, out=out, quiet=True, **settings)
    ivae_da.fit(out=out, resume=True, quiet=True)


def solve_features(group, folder):
    """Fit the features model, and save its latents and the number of images that this process's backbone saw."""
    os.environ["XDG_CACHE_HOME"] = str(folder / f"cache-{group.rank}")
    run = ivae_da.fit(specimens(300), backbone=Counting(), device="cpu", quiet=True)
    torch.save([torch.tensor(run.encode()), Counting.seen], folder / f"solved-{group.rank}.pt")


def decoder_gradients(group):
    """Return the gradients of a decoder's first step, and its drawings after a few steps through `train_decoder`."""
    run = ivae_da.fit(specimens(60), model="features", backbone="pixels", device="cpu", quiet=True)
    settings = DecoderSettings(steps=3, size=16, width=1, batch_size=4, amp=False)
    trainer, _, _ = decoding._prepare(run, run.data, settings, group, torch.device("cpu"))
    torch.manual_seed(0)
    randomise(trainer.flow.network, 0.05)
    trainer.advance()
    run.train_decoder(steps=3, device="cpu", quiet=True)
    return [parameter.grad for parameter in trainer.parameters], torch.tensor(run.reconstruct(split="test"))


def main(data, folder):
    with ExitStack() as stack:
        with patch.object(torch.cuda, "is_available", return_value=True):  # where torch itself would choose NCCL
            group = stack.enter_context(joined_group())
        assert torch.distributed.get_backend() == "gloo"
        assert group.largest(group.rank, -group.rank) == [1, 0]

        shared_gradients = [gradients(group, case) for case in CASES]
        if group.leads:
            torch.save(shared_gradients, folder / "gradients.pt")
        train_with_and_without_a_stop(group, data, folder)
        solve_features(group, folder)
        torch.save(decoder_gradients(group), folder / f"decoder-{group.rank}.pt")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
