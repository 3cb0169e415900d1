"""One self-contained HTML page that shows what a run keeps. Its markup, style and script are in `page`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ivae_da.analysis.pictures import charts_of, usual_traversal
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.figures.traversals import STEPS, Traversal
from ivae_da.files import shown, without_whole_paths
from ivae_da.models.latents import TOP, Verdict
from ivae_da.report.methods import budget
from ivae_da.report.sections import PICTURE_BYTES, Results, chart, picture_uri, result_sections, sprite_uri
from ivae_da.report.words import STATUS_WORDS, explanation, trust_in_words
from ivae_da.settings import FeatureSettings
from ivae_da.store import BaseRun
from ivae_da.store.commands import command, repeat_command
from ivae_da.trust.findings import Check

SLIDER_STEPS, SLIDER_VALUES = 17, 200_000
CAPTIONS = {"spectrum": "The spread of each latent", "reconstructions": "Items above their reconstructions"}


def report_page(run: BaseRun, titles: list[str], results: Results, data: Dataset | None, show: list[str]) -> str:
    """`data` is for the parts that show items."""
    if show and data is None:
        raise UserError("--show needs the run's data, which was not found; give that with --data")
    model, record, outcome, check = run.model, run.record, run.model.summary.outcome, results.check
    is_small = len(model.summary.centres) * math.prod(model.shape) <= SLIDER_VALUES
    traversal = usual_traversal(run, titles, data, SLIDER_STEPS if is_small else 5)
    if traversal and record.preprocessing.reading.guessed_labels and "label" not in show:  # they may be patients' names
        traversal = replace(traversal, row_names=[f"class {i + 1}" for i in range(len(traversal.row_names))])
    again, differences = repeat_command(record, run.steps, outcome.items if outcome else None)
    loader = jinja2.PackageLoader(__name__, "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["without_paths"] = without_whole_paths
    return environment.get_template("report.html").render(
        name=run.title,
        about=_about(run),
        settings=record.with_paths(shown).settings(),
        command=again,
        differences=differences,
        check=check,
        statuses=STATUS_WORDS,
        trust=trust_in_words(check),
        explain=explanation,
        findings=result_sections(run, results, data, show),
        methods=results.methods,
        latent_count=len(titles),
        informative=int(run.latents.informative.sum()),
        run_word=command(shown(str(run.place))).removeprefix("ivae-da ") if run.folder else "RUN",
        latents=_latents(run.latents, titles, check, model.summary.verdicts),
        sliders=traversal and _sliders(traversal),
        data_name=data and data.name,
        pictures={name: chart(figure, name, CAPTIONS[name]) for name, figure in charts_of(model, data).items()},
        charts=[chart(figure, name, name) for name, figure in check.figures().items()] if check else [],
    )


def _latents(
    table: pd.DataFrame, titles: list[str], check: Check | None, verdicts: list[Verdict]
) -> list[dict[str, Any]]:
    checked = {latent.index: latent for latent in check.latents} if check else {}
    return [
        row
        | {
            "number": i + 1,
            "title": titles[i],
            "standing": checked[i].standing if i in checked else row["status"],
            "measured": verdicts[i].measured if i < len(verdicts) else None,
            "agreement": checked[i].reproduces if check and check.disjoint and i in checked else None,
        }
        for i, row in enumerate(table[:TOP].to_dict("records"))
    ]


def _sliders(traversal: Traversal) -> dict[str, Any]:
    """Each has a picture too, with fewer steps, for saving and printing."""
    pictured = replace(traversal, items=traversal.items[:, :, ::2]) if len(traversal.steps) > STEPS else traversal
    _, steps, _, height, width = traversal.tiles(0).shape
    each = [
        {
            "sprite": None if traversal.is_vectors else sprite_uri(traversal, position),
            "columns": [(name, changes.round(2).tolist()) for name, changes in traversal.column_changes(position)],
            **picture_uri(picture, PICTURE_BYTES // len(traversal.latents)),
        }
        for position, picture in enumerate(pictured.on_one_page().pictures())
    ]
    return {"each": each, "steps": steps, "aspect": width / height, "traversal": traversal}


def _about(run: BaseRun) -> str:
    record, outcome = run.record, run.model.summary.outcome
    config, shape = record.config, record.preprocessing.shape
    kind = f"vectors of {shape[0]} values"
    if len(shape) == 3:
        kind = f"{ {1: 'grey', 3: 'colour'}.get(shape[0], f'{shape[0]}-channel') } images of {shape[1]} x {shape[2]}"
    count = f"{outcome.items:,} " if outcome and outcome.items else ""
    backbone = config.backbone if isinstance(config, FeatureSettings) else None
    length = f"from {shown(backbone)}, fitted" if backbone else f"trained for {budget(run)}"
    if outcome and outcome.seconds:
        length += f" ({outcome.seconds:.0f} s)" if outcome.seconds < 100 else f" ({outcome.seconds / 60:.1f} minutes)"
    return (
        f"{run.model.about} with {config.latents} latents, {length} "
        f"on {count}{kind} from {Path(record.data).name if record.data else 'arrays in memory'}."
    )
