"""Train a decoder for a finished features run, in the same loop as any model. The run's latents stay as they are."""

import shutil
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from ivae_da.analysis.drawn import kept_decoder
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.errors import UserError
from ivae_da.machine import CPU, seeded, uses_bfloat16
from ivae_da.models.backbones import shrunk
from ivae_da.models.decoder import Decoder, Population, new_flow
from ivae_da.models.feature_defaults import symmetries_of
from ivae_da.models.latents import MEASURED
from ivae_da.nn.flow_decoder import Draws, FlowDecoder
from ivae_da.processes import ProcessGroup
from ivae_da.settings import Choices, DecoderSettings
from ivae_da.store import BaseRun
from ivae_da.store.folder import DecoderFolder
from ivae_da.training.devices import agreed_device, describe_device
from ivae_da.training.job import stopping_if_unwritable
from ivae_da.training.log import Log, picture_of_rows
from ivae_da.training.loop import WATCH_STEPS, Loop, WatchState
from ivae_da.training.monitor import SHOWN_ITEMS
from ivae_da.training.optimisers import Optimisers
from ivae_da.training.resuming import BUDGET, has_used_budget
from ivae_da.training.stepper import Stepper, require_divisible

CPU_DEFAULTS = {"size": 64, "width": 1, "batch_size": 32}
GPU_DEFAULTS = {"size": 128, "width": 2, "batch_size": 64}
USUAL_MINUTES = 5.0
CHANGEABLE = (*BUDGET, "device")  # when training goes on

MOST_CHANNELS = 16
MOST_TRAINED_BYTES = 1 << 28  # of the training images, which are held in memory at the decoder's size
MOST_IN_POPULATION = 5000
SCALED_IMAGES = 256  # to which the scaling of the patches is fitted
WATCHED_IMAGES = 64  # held-out ones
SHOWINGS = 40  # of each image, after which it is also shown in one more of its turns and mirrorings
GUIDE_PROGRESS = 0.25  # the share of the budget up to which the guide is a copy of the network

State = dict[str, Any]  # as a checkpoint holds it


class DecoderTrainer(Stepper):
    """A flow in training, on images that are turned and mirrored in the ways that leave their latents alone.

    Attributes:
        images: The training images (N, C, H, W) as bytes, with their latents `z` (N, n).
        symmetries: Each is a number of quarter turns, and whether the image is mirrored first.
    """

    settings: DecoderSettings
    ending_steps = 40

    def __init__(
        self,
        flow: FlowDecoder,
        examples: tuple[Tensor, Tensor],
        symmetries: list[tuple[int, bool]],
        settings: DecoderSettings,
        group: ProcessGroup,
        device: torch.device,
    ) -> None:
        require_divisible(settings.batch_size, group)
        self.flow = flow.to(device).train()
        self.images, self.z = (tensor.to(device) for tensor in examples)
        self.symmetries = symmetries
        precision = torch.bfloat16 if uses_bfloat16(settings.amp, device) else torch.float32
        network = flow.network
        optimisers = Optimisers(list(network.parameters()), network.hidden_weights(), 0, precision, adam_rate=1)
        super().__init__(settings, optimisers, group, device)
        self.shared_flow = group.synchronised(flow, device)

    def next_terms(self) -> dict[str, Tensor]:
        if self.progress <= GUIDE_PROGRESS:
            self.flow.keep_as_guide()
        self.seed_next_step()
        count, share = self.settings.batch_size, self.group.share
        rows = torch.randint(len(self.images), (count,), device=self.device)
        draws = Draws(*map(share, self.flow.draws(count)))
        # Turned images make the task harder, so each further symmetry joins only when the images so far are worn out.
        in_use = self.symmetries[: 1 + self.step * count // (SHOWINGS * len(self.images))]
        turns, is_mirrored = in_use[self.step % len(in_use)]
        images = as_float(self.images[share(rows)])
        images = (images.flip(3) if is_mirrored else images).rot90(turns, (2, 3))
        return self.shared_flow(images, self.z[share(rows)], draws)

    def state(self) -> dict[str, Any]:
        return super().state() | {"flow": self.flow.state_dict(), "settings": asdict(self.settings)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.flow.load_state_dict(state["flow"])


class DecoderWatch:
    """Regular evaluations of the loss on held-out images and their latents, always with the same noise."""

    def __init__(self, trainer: DecoderTrainer, held_out: tuple[Tensor, Tensor]) -> None:
        self.trainer = trainer
        self.images, self.z = (as_float(tensor).to(trainer.device) for tensor in held_out)
        self.state = WatchState()

    def is_due(self) -> bool:
        """Return whether the step that was just taken is to be evaluated. The last one always is."""
        return self.trainer.progress == 1 or self.trainer.step % WATCH_STEPS == 0

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Return the terms of the loss."""
        with seeded(0, self.trainer.device):
            return {name: float(term) for name, term in self.trainer.flow.loss(self.images, self.z).items()}


class DecoderMonitor(Log):
    """The decoder's TensorBoard log, whose snapshots show held-out images above drawings from their latents."""

    def __init__(self, folder: DecoderFolder, watch: DecoderWatch) -> None:
        super().__init__(folder.events, watch.trainer.step)
        self.log_settings("decoder", asdict(watch.trainer.settings))
        self.flow = watch.trainer.flow
        self.images, self.z = watch.images[:SHOWN_ITEMS], watch.z[:SHOWN_ITEMS]

    def snapshot(self, trainer: Stepper) -> None:
        """Log the pictures."""
        with seeded(0):
            noise = torch.randn(len(self.z), *self.flow.grid_shape).to(trainer.device)
        picture = picture_of_rows(self.images.cpu(), self.flow.decode(self.z, noise).cpu())
        tag = f"decoder/real_above_drawn_from_{self.z.shape[1]}_latents"
        self.writer.add_image(tag, picture, trainer.step, dataformats="HWC")
        self.writer.flush()


def train_decoder(
    run: BaseRun, data: Dataset, chosen: Choices, group: ProcessGroup, restart: bool, quiet: bool, began: float | None
) -> bool:
    """Train the run's decoder on its own `data`, or go on with it, and keep it. Return whether there was work left.

    `chosen` holds the fields of `DecoderSettings` that the user gave. `Run.train_decoder` describes the rest.
    """
    quiet = quiet or not group.leads
    if run.folder and group.leads and not run.writable:
        raise UserError(f"{run.folder.path} cannot be written, so it could not keep a decoder; copy it elsewhere first")
    folder = DecoderFolder(run.folder) if run.folder and group.leads else None
    with ExitStack() as stack:
        start = group.as_leader(lambda: _claimed_start(run, folder, restart, stack))
        device = agreed_device(chosen.get("device", "auto"), group)
        settings = _settings(chosen, start["settings"] if start else None, device)
        if start and has_used_budget(start, settings) and group.as_leader(lambda: _is_kept(run, start)):
            return False

        trainer, watch, population = _prepare(run, run.pairs(data).data, settings, group, device)
        if start:
            trainer.restore(start)
        if not quiet:
            print(_introduction(trainer), file=sys.stderr)
        monitor = None
        if folder:
            stack.enter_context(stopping_if_unwritable(folder))
            if not start:
                shutil.rmtree(folder.events, ignore_errors=True)
            monitor = stack.enter_context(closing(DecoderMonitor(folder, watch)))
        if began is not None:
            (trainer.startup_seconds,) = group.largest(time.monotonic() - began)

        Loop(trainer, watch, folder, monitor, quiet).run()

        if monitor:
            monitor.snapshot(trainer)
        decoder = Decoder(trainer.flow.cpu().eval(), settings, population, run.digest, trainer.step, trainer.seconds)
        if group.leads:
            run.results.put(decoder)
        else:  # only the leader writes to the folder
            run.files = run.files | {decoder.file_name: decoder.to_bytes()}
    return True


def require_decodable(run: BaseRun) -> None:
    """Raise `UserError` unless a decoder can be trained for this run."""
    model = run.model
    if "decoder" in model.parts:
        raise UserError("this run's model has a decoder already; to train it for longer, use `train --resume`")
    if not model.is_images:
        raise UserError("a decoder can be trained only for images")
    if model.shape[0] > MOST_CHANNELS:
        raise UserError(f"a decoder draws at most {MOST_CHANNELS} channels, and these images have {model.shape[0]}")


def _claimed_start(run: BaseRun, folder: DecoderFolder | None, restart: bool, stack: ExitStack) -> State | None:
    """Lock the decoder's folder, and return the state to go on from: its checkpoint, or else the kept decoder's."""
    if folder:
        stack.enter_context(folder.locked())
    if restart:
        return None
    if folder and folder.checkpoint.exists():
        with folder.reading_checkpoint() as state:
            return state
    kept = kept_decoder(run)
    if kept is None:
        return None
    return {
        "step": kept.steps,
        "seconds": kept.seconds,
        "spent": kept.settings.minutes or 0.0,
        "optimiser": {"state": {}},
        "flow": kept.flow.state_dict(),
        "settings": asdict(kept.settings),
    }


def _is_kept(run: BaseRun, state: State) -> bool:
    """Return whether the run keeps the decoder of this state. It does not if the command was killed at its very end."""
    kept = kept_decoder(run)
    return kept is not None and (kept.steps, kept.seconds) == (state["step"], state["seconds"])


def _settings(chosen: Choices, stored: dict[str, Any] | None, device: torch.device) -> DecoderSettings:
    """Return the `chosen` settings, with the rest as they were `stored`, or else as suits the device."""
    values = stored or {**(CPU_DEFAULTS if device == CPU else GPU_DEFAULTS), "minutes": USUAL_MINUTES}
    for name, value in chosen.items():
        if stored and name not in CHANGEABLE and value != stored[name]:
            raise UserError(
                f"this run's decoder was begun with {name} {stored[name]}; drop {name}, or replace it with --restart"
            )
    if chosen.keys() & BUDGET:  # a budget in steps replaces one in minutes, and the other way round
        values = values | dict.fromkeys(BUDGET)
    return replace(DecoderSettings(**(values | dict(chosen))), device=chosen.get("device", "auto"))


def _prepare(
    run: BaseRun, data: Dataset, settings: DecoderSettings, group: ProcessGroup, device: torch.device
) -> tuple[DecoderTrainer, DecoderWatch, Population]:
    """Read and encode the images, and return an untrained flow's trainer and watch, with some of the latents."""
    model = run.model
    side = min(settings.size, max(data.shape[1:]))

    def as_bytes(chunk: Tensor) -> Tensor:
        return (255 * shrunk(as_float(chunk), side)).round().clamp(0, 255).byte()

    shape = tuple(as_bytes(data.take(data.train[:1])).shape[1:])
    rows = data.pick("train", MOST_TRAINED_BYTES // torch.Size(shape).numel())
    population = Population.of(model, data, rows)
    images = model.in_chunks(as_bytes, data.subset(rows))
    held_out = data.subset(data.pick("test", WATCHED_IMAGES))

    flow = new_flow(shape, population.z.shape[1], len(model.raw_columns(MEASURED)), settings)
    flow.fit_scales(as_float(images[: row_budget(shape, SCALED_IMAGES)]), population.z)
    symmetries = symmetries_of(model.policy, shape)
    trainer = DecoderTrainer(flow, (images, population.z), symmetries, settings, group, device)
    watch = DecoderWatch(trainer, (model.in_chunks(as_bytes, held_out), model.embed(held_out)))
    return trainer, watch, Population(*(values[:MOST_IN_POPULATION].clone() for values in population))


def _introduction(trainer: DecoderTrainer) -> str:
    _, height, width = trainer.flow.shape
    going_on = f", from step {trainer.step:,}" if trainer.step else ""
    precision = ", in bfloat16" if uses_bfloat16(trainer.settings.amp, trainer.device) else ""
    return (
        f"Training a decoder on {len(trainer.images):,} images, at {height} x {width} pixels{going_on}\n"
        f"  device: {describe_device(trainer.device, trainer.group)}{precision}"
    )
