"""A whole training job: claim the folder, train or resume, fix the axes, and write the results."""

import copy
import sys
from contextlib import ExitStack

from ivae_da.augment.pairs import Pairs
from ivae_da.errors import TrainingStopped, UserError
from ivae_da.figures.canvas import save
from ivae_da.figures.examples import preview_figure
from ivae_da.identify.axes import fit_axes
from ivae_da.identify.summary import TOP, Summary, held_out_rows, spectrum, summarise
from ivae_da.models.build import Blueprint
from ivae_da.models.representation import Representation
from ivae_da.training.events import EventLog, write_projector
from ivae_da.training.folder import RunFolder
from ivae_da.training.loop import Loop
from ivae_da.training.monitor import Monitor
from ivae_da.training.record import RunRecord
from ivae_da.training.team import Team, joined_team
from ivae_da.training.trainer import Trainer

PROJECTED = 2500


def train(
    record: RunRecord, blueprint: Blueprint, pairs: Pairs, folder: RunFolder | None, resume: bool, quiet: bool
) -> tuple[Representation, Summary]:
    config, data = record.config, pairs.data
    with ExitStack() as stack:
        team = stack.enter_context(joined_team(config.device))
        folder, quiet = folder if team.leads else None, quiet or not team.leads
        representation = blueprint.build(data)
        untrained = copy.deepcopy(representation)
        fit_axes(untrained, pairs, "raw" if config.axes == "raw" else "principal")
        initial_spectrum = spectrum(untrained, data)
        trainer = Trainer(representation, pairs, config, team)
        _open(stack, folder, record, trainer, team, resume)
        try:
            monitor = None
            if folder:
                preview = save(preview_figure(data), folder.figures / "preview.png")
                monitor = Monitor(EventLog(folder.events, trainer.step), pairs, initial_spectrum)
                if not quiet:
                    print(f"  preview: {preview}", file=sys.stderr)
            Loop(trainer, folder, monitor, quiet).run()
            representation = representation.cpu().eval()
            fit_axes(representation, pairs, config.given("axes"), config.steps)
            summary = summarise(representation, data, initial_spectrum)
            if folder:
                folder.write_weights(representation, summary)
                _project(folder, representation, pairs)
        except OSError as error:
            if folder is None:
                raise
            raise TrainingStopped(
                f"cannot write to {folder.path} ({error.strerror or error}). The last good checkpoint is kept; "
                f"make room, then go on with `ivae-da train --out {folder.path} --resume`"
            ) from error
    return representation, summary


def _open(
    stack: ExitStack, folder: RunFolder | None, record: RunRecord, trainer: Trainer, team: Team, resume: bool
) -> None:
    """The leader claims the folder and tells the team how that went, so that machines need share no disk."""
    refusal, state = None, None
    try:
        if folder:
            stack.enter_context(folder.locked())
            if not resume:
                folder.require_unused()
                folder.write_record(record)
            elif folder.checkpoint.exists():
                with folder.reading_checkpoint() as state:
                    trainer.restore(state)
            elif folder.weights.exists():
                raise UserError(
                    f"{folder.path} is finished and has no {folder.checkpoint.name}; there is nothing to resume"
                )
    except UserError as error:
        refusal = str(error)
    if refusal := team.from_leader(refusal):
        raise UserError(refusal)
    if (state := team.from_leader(state)) and not team.leads:
        trainer.restore(state)


def _project(folder: RunFolder, representation: Representation, pairs: Pairs) -> None:
    data = pairs.data
    rows = held_out_rows(representation, data, PROJECTED)
    names = data.file_names or range(len(data.x))
    labels = [str(names[row]) if data.y is None else data.classes[data.y[row]] for row in rows.tolist()]
    write_projector(
        folder.events, representation.encode(data.x[rows])[:, :TOP].numpy(), data.items(rows).numpy(), labels
    )
