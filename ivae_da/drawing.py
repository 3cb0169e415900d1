"""A run's traversals, figures and report, gathered from its model, its data and its last check."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.checks.findings import Check, Latent
from ivae_da.checks.summary import ROWS, TOP
from ivae_da.data import Dataset, Source
from ivae_da.errors import UserError, require_choice
from ivae_da.figures import examples, plots
from ivae_da.figures.report import Heading, report_page
from ivae_da.figures.traversals import REACH, STEPS, Traversal, evenly_spaced, sweep
from ivae_da.identify.factors import FactorMatch
from ivae_da.inputs import read_examples
from ivae_da.runs.commands import repeat_command
from ivae_da.runs.reading import read_as_run
from ivae_da.runs.trained import Trained

SLIDER_STEPS, SLIDER_VALUES = 17, 200_000
MAX_REACH = 100
MODEL_NAMES = {"vae": "A VAE", "flow": "A flow", "equivariant": "An equivariant VAE"}


@dataclass
class Drawing:
    trained: Trained
    check: Check | None

    def chosen(self, top: int, latents: Sequence[int] | None) -> list[int]:
        count = len(self.trained.summary.spectrum)
        chosen = list(range(min(top, count)) if latents is None else latents)
        if not chosen or not all(0 <= latent < count for latent in chosen):
            raise UserError(f"choose one or more of this run's {count} latents")
        return chosen

    def titles(self, latents: Sequence[int]) -> list[str]:
        """The user's name stands alone. Otherwise a latent has its term, and the measurement that it follows."""
        found = [(place, name) for name, place in self.trained.representation.pinned.items()]
        found += [(match.latent, f"{match.factor} (r = {match.correlation:+.2f})") for match in self._matches()]
        about = {latent: ", ".join(name for place, name in found if place == latent) for latent in latents}
        about |= self.trained.given_names
        return [f"Latent {latent + 1}" + (f": {about[latent]}" if about[latent] else "") for latent in latents]

    def _matches(self) -> list[FactorMatch]:
        summary, check = self.trained.summary, self.check
        if check and check.summary:
            return check.factors
        matches = check.factors if check else summary.factors
        given = {line.name for line in check.lines if line.key.startswith(("measured.", "true."))} if check else set()
        inks = [match for match in matches if match.factor not in given]
        return [match for match in matches if match.factor in given] + summary.supported(
            inks, self.trained.representation.decode
        )

    def traverse(
        self,
        latents: list[int],
        image: Source | None = None,
        steps: int = STEPS,
        reach: float = REACH,
        spread: str | None = None,
        rows: int | Sequence[str] | None = None,
    ) -> Traversal:
        summary, model, record = self.trained.summary, self.trained.representation, self.trained.record
        if steps < 5 or steps % 4 != 1:
            raise UserError(f"steps must be 5, 9, 13, ... so that -1 and +1 are among them, not {steps}")
        if not 0 < reach <= MAX_REACH:
            raise UserError(f"the range must be above 0 and at most {MAX_REACH} standard deviations, not {reach}")
        spread = spread or ("class" if record.classes else "data")
        require_choice("spread", spread, ("data", "class"))
        starts, stds, names = summary.centres, summary.steps(spread), summary.row_names
        if image is not None:
            items, names = read_examples(image, record)
            starts = model.encode(items)
            stds = stds.mean(0).expand_as(starts)
        kept = _rows(names, rows)
        return Traversal(
            sweep(model.decode, starts[kept], stds[kept], latents, steps, reach),
            latents,
            self.titles(latents),
            [names[row] for row in kept],
            reach=reach,
            columns=self._columns(),
            rows_chosen=rows is not None or image is not None,
        )

    def _columns(self) -> list[tuple[str, float]]:
        fitted, stds = self.trained.record.preprocessing, self.trained.summary.column_stds
        if fitted.is_images:
            return []
        if stds is None:  # format 1 has only the scaling, which comes close
            stds = self.trained.representation.scaling.undo_matrix.norm(dim=0)
        return list(zip(fitted.columns or [f"column {i + 1}" for i in range(len(stds))], stds.tolist()))

    def spectrum(self) -> Figure:
        return plots.spectrum_figure(*self.trained.summary.curves(), self.trained.representation.pinned)

    def reconstructions(self, data: Dataset) -> Figure:
        if columns := self._columns():
            items = data.items(data.pick("test", examples.SCATTERED))
            return plots.columns_figure(items, self._rebuilt(items), [name for name, _ in columns])
        items = data.items(data.pick("test", examples.RECONSTRUCTED))
        return examples.reconstructions_figure(items, self._rebuilt(items))

    def _rebuilt(self, items: Tensor) -> Tensor:
        outcome = self.trained.summary.outcome
        count = outcome.count if outcome else self.trained.record.config.latents
        return self.trained.representation.reconstruct(items, count)

    def examples(self, data: Dataset, latents: list[int]) -> dict[str, Figure]:
        """Real items from the low end of each latent to the high end, and those that are rebuilt worst."""
        model, rows = self.trained.representation, data.pick("all", self.trained.representation.row_budget(ROWS))
        order = model.encode(data.take(rows))[:, latents].argsort(0)
        places = (torch.tensor(examples.PERCENTILES) / 100 * (len(rows) - 1)).round().long()
        along = [data.items(rows[column[places]]) for column in order.T]
        errors = model.in_chunks(self.trained.squared_errors, data.x)
        worst = errors.argsort(descending=True, stable=True)[: examples.WORST]
        names = [data.file_names[row] if data.file_names else f"row {row}" for row in worst.tolist()]
        return {
            "examples": examples.along_figure(along, self.titles(latents)),
            "worst-explained": examples.worst_figure(
                data.items(worst), self.trained.reconstruct(data.take(worst)), names, errors[worst] / errors.median()
            ),
        }

    def report(self, data: Dataset | None) -> str:
        """`data` is for the reconstructions. Without it, the run's own is used if it is on the disk."""
        trained, summary = self.trained, self.trained.summary
        is_small = len(summary.centres) * math.prod(trained.representation.shape) <= SLIDER_VALUES
        traversal = self.traverse(self.chosen(TOP, None), steps=SLIDER_STEPS if is_small else 5)
        checked = {latent.index: latent for latent in self.check.latents} if self.check else {}
        latents = [
            checked.get(i) or Latent(i, float(summary.spectrum[i]), bool(summary.informative[i]), 0.0)
            for i in traversal.latents
        ]
        data, note = self._shown_data(data)
        items = summary.outcome.items if summary.outcome else None
        command, differences = repeat_command(trained.record, trained.steps, items)
        heading = Heading(
            name=trained.name,
            about=self._about(),
            examples_note=note,
            settings=trained.record.settings(),
            command=command,
            differences=differences,
        )
        nine = replace(traversal, items=traversal.items[:, :, ::2]) if is_small else traversal
        figure = None if data is None else self.reconstructions(data)
        return report_page(heading, traversal, nine, latents, self.check, self.spectrum(), figure)

    def _shown_data(self, data: Dataset | None) -> tuple[Dataset | None, str]:
        record = self.trained.record
        data = self.trained.data if data is None else data
        with suppress(UserError):
            if data is None and record.data and Path(record.data).exists():
                data = read_as_run(record)
            elif data is None and record.preprocessing.shape == (1, 28, 28) and "mnist" in Path(record.data or "").name:
                return read_as_run(record, "sample"), "The run's own data is not at hand, so these are MNIST's digits."
        return data, "" if data is None else f"These are held-out items of {data.name}."

    def _about(self) -> str:
        record, outcome, steps = self.trained.record, self.trained.summary.outcome, self.trained.steps
        config, shape = record.config, record.preprocessing.shape
        kind = f"vectors of {shape[0]} values"
        if len(shape) == 3:
            kind = (
                f"{ {1: 'grey', 3: 'colour'}.get(shape[0], f'{shape[0]}-channel') } images of {shape[1]} x {shape[2]}"
            )
        count = f"{outcome.items:,} " if outcome and outcome.items else ""
        length = f"{config.minutes:g} minutes" if steps is None else f"{steps:,} steps"
        if outcome and outcome.seconds:
            length += (
                f" ({outcome.seconds:.0f} s)" if outcome.seconds < 100 else f" ({outcome.seconds / 60:.1f} minutes)"
            )
        return (
            f"{MODEL_NAMES.get(config.model, f'A {config.model}')} with {config.latents} latents, trained for {length} "
            f"on {count}{kind} from {Path(record.data).name if record.data else 'arrays in memory'}."
        )


def _rows(names: list[str], wanted: int | Sequence[str] | None) -> list[int]:
    if wanted is None:
        return list(range(len(names)))
    if isinstance(wanted, int):
        chosen = evenly_spaced(len(names), max(wanted, 0))
    else:
        wanted = [wanted] if isinstance(wanted, str) else list(map(str, wanted))
        for name in wanted:
            require_choice("row", name, names)
        chosen = [names.index(name) for name in wanted]
    if not chosen:
        raise UserError("choose one or more rows")
    return chosen
