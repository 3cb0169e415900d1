"""One self-contained HTML page about a run. Its markup, style and script are in `page`."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from ivae_da.checks.charts import check_figures
from ivae_da.checks.findings import Check
from ivae_da.checks.trust import unchecked
from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.figures.traversals import Traversal
from ivae_da.report.embedding import PICTURE_BYTES, chart, picture_uri, sprite_uri
from ivae_da.report.sections import study_sections
from ivae_da.report.words import STATUS_WORDS, explanation, trust_in_words
from ivae_da.runs.commands import command, repeat_command
from ivae_da.runs.drawing import chosen_latents, reconstructions_of, spectrum_of, traversal_of, usual_magnification
from ivae_da.runs.reading import read_as_run
from ivae_da.runs.summary import TOP, Summary
from ivae_da.runs.trained import Trained
from ivae_da.studies.contrast import Contrast
from ivae_da.studies.outliers import has_own_data
from ivae_da.system.places import shown, without_whole_paths

SLIDER_STEPS, SLIDER_VALUES = 17, 200_000
MODEL_NAMES = {"vae": "A VAE", "flow": "A flow", "equivariant": "An equivariant VAE", "shape": "A shape model"}


def report_page(
    trained: Trained,
    titles: list[str],
    check: Check | None,
    data: Dataset | None,
    methods: str,
    contrast: Contrast | None,
    show: list[str],
) -> str:
    """`data` is for the parts that show items. Without it, the run's own is used if that takes no download."""
    summary, record = trained.summary, trained.record
    is_small = len(summary.centres) * math.prod(trained.representation.shape) <= SLIDER_VALUES
    traversal = traversal_of(
        trained,
        titles,
        chosen_latents(trained, TOP, None),
        steps=SLIDER_STEPS if is_small else 5,
        magnify=usual_magnification(trained),
    )
    data = data or trained.data or _own_data(trained)
    if record.preprocessing.reading.guessed_labels and "label" not in show:  # they may be patients' names
        traversal = replace(traversal, row_names=[f"class {i + 1}" for i in range(len(traversal.row_names))])
    again, differences = repeat_command(record, trained.steps, summary.outcome.items if summary.outcome else None)
    _, steps, _, height, width = traversal.tiles(0).shape
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["without_paths"] = without_whole_paths
    return environment.get_template("report.html").render(
        name=trained.name,
        about=_about(trained),
        settings=record.with_paths(shown).settings(),
        command=again,
        differences=differences,
        check=check,
        statuses=STATUS_WORDS,
        trust=trust_in_words(check),
        explain=explanation,
        findings=study_sections(trained, data, contrast, show),
        methods=methods,
        latent_count=len(summary.spectrum),
        informative=int(summary.informative.sum()),
        magnified=traversal.magnified,
        run_word=run_word(trained),
        sliders=_sliders(traversal, summary, check),
        is_vectors=traversal.is_vectors,
        row_names=traversal.row_names,
        steps=steps,
        reach=traversal.reach,
        aspect=width / height,
        spectrum=chart(spectrum_of(trained), "spectrum", "The spread of each latent"),
        data_name=data and data.name,
        reconstructions=data
        and chart(reconstructions_of(trained, data), "reconstructions", "Items above their reconstructions"),
        charts=[chart(figure, name, name) for name, figure in check_figures(check).items()] if check else [],
    )


def _sliders(traversal: Traversal, summary: Summary, check: Check | None) -> list[dict[str, Any]]:
    """Each has a picture too, with fewer steps, for saving and printing."""
    checked = {latent.index: latent for latent in check.latents} if check else {}
    pictured = replace(traversal, items=traversal.items[:, :, ::2]) if len(traversal.steps) > 5 else traversal
    return [
        {
            "number": i + 1,
            "title": traversal.titles[position],
            "latent": checked.get(i) or unchecked(i, float(summary.spectrum[i]), bool(summary.informative[i])),
            "agreement": checked[i].reproduces if check and check.disjoint and i in checked else None,
            "sprite": None if traversal.is_vectors else sprite_uri(traversal, position),
            "columns": [(name, each.round(2).tolist()) for name, each in traversal.column_changes(position)],
            **picture_uri(picture, PICTURE_BYTES // len(traversal.latents)),
        }
        for position, (i, picture) in enumerate(zip(traversal.latents, pictured.on_one_page().pictures()))
    ]


def _own_data(trained: Trained) -> Dataset | None:
    with suppress(UserError):
        return read_as_run(trained.record) if has_own_data(trained) else None
    return None


def _about(trained: Trained) -> str:
    record, outcome, steps = trained.record, trained.summary.outcome, trained.steps
    config, shape = record.config, record.preprocessing.shape
    kind = f"vectors of {shape[0]} values"
    if len(shape) == 3:
        kind = f"{ {1: 'grey', 3: 'colour'}.get(shape[0], f'{shape[0]}-channel') } images of {shape[1]} x {shape[2]}"
    count = f"{outcome.items:,} " if outcome and outcome.items else ""
    length = f"{config.minutes:g} minutes" if steps is None else f"{steps:,} steps"
    if outcome and outcome.seconds:
        length += f" ({outcome.seconds:.0f} s)" if outcome.seconds < 100 else f" ({outcome.seconds / 60:.1f} minutes)"
    return (
        f"{MODEL_NAMES.get(config.model, f'A {config.model}')} with {config.latents} latents, trained for {length} "
        f"on {count}{kind} from {Path(record.data).name if record.data else 'arrays in memory'}."
    )


def run_word(trained: Trained) -> str:
    """The run as a command names it."""
    return command(shown(str(trained.folder.path))).removeprefix("ivae-da ") if trained.folder else "RUN"
