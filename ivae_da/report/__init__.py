"""One self-contained HTML page that shows what a run keeps. Its markup, style and script are in `page`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ivae_da.analysis.contrast import Contrast
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.analysis.pictures import charts_of, usual_traversal
from ivae_da.checks.advice import Adviser
from ivae_da.checks.record import Check
from ivae_da.checks.statuses import MEANINGS, by_status
from ivae_da.checks.verdicts import caveats
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.figures.traversals import Traversal
from ivae_da.files import shown, without_whole_paths
from ivae_da.models.latents import INACTIVE, TOP, Verdict
from ivae_da.report import words
from ivae_da.report.embedding import chart, tiles_uri
from ivae_da.report.methods import methods_text
from ivae_da.report.sections import Survey, result_sections
from ivae_da.store import BaseRun
from ivae_da.store.commands import repeat_command

SLIDER_STEPS, SLIDER_VALUES, SLIDER_BYTES = 17, 200_000, 900_000
CAPTIONS = {"spectrum": "The spread of each latent", "reconstructions": "Items above their reconstructions"}


def report_page(
    run: BaseRun,
    titles: list[str],
    check: Check | None,
    contrast: Contrast | None,
    survey: Survey | None,
    data: Dataset | None,
    show: list[str],
) -> str:
    """`data` is for the parts that show items. Every status on the page is that of `run.latents`."""
    if show and data is None:
        raise UserError("--show needs the run's data, which was not found; give that with --data")
    model, record, outcome, table, adviser = (
        run.model,
        run.record,
        run.model.summary.outcome,
        run.latents,
        Adviser.of(run),
    )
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
        about=words.about(run, check),
        settings=record.with_paths(shown).settings(),
        command=again,
        differences=differences,
        check=check,
        meanings=MEANINGS,
        statuses=by_status(table),
        caveats=caveats(check) if check else [],
        kinds_standing="" if (table.status == INACTIVE).all() else words.kinds_standing(kept_kinds(run), check),
        steps=(adviser.after(contrast) if contrast else []) + words.next_steps(adviser, check),
        adviser=adviser,
        has_own_data=data is not None and run.is_own(data),
        is_elsewhere=run.folder is not None and Path(shown(str(run.place))).resolve() != run.place.resolve(),
        explain=words.explanation,
        meaning=words.meaning,
        findings=result_sections(run, contrast, survey, show),
        unsurveyed=len(data.rows()) - len(survey.z) if data and survey else 0,
        methods=methods_text(run, contrast),
        latent_count=len(titles),
        latents=_latents(table, titles, check, model.summary.verdicts),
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
            "partners": [each + 1 for each in checked[i].mixes_with] if i in checked else [],
            "measured": verdicts[i].measured if i < len(verdicts) else None,
            "agreement": checked[i].reproduces if check and check.disjoint and i in checked else None,
        }
        for i, row in enumerate(table[:TOP].to_dict("records"))
    ]


def _sliders(traversal: Traversal) -> dict[str, Any]:
    """The script makes a picture to save from each sprite. Vectors get theirs from here."""
    (_, steps, _, height, width), each = traversal.tiles(0).shape, []
    for position in range(len(traversal.latents)):
        if traversal.is_vectors:
            columns = [(name, changes.round(2).tolist()) for name, changes in traversal.column_changes(position)]
            each.append(chart(traversal.figure(range(position, position + 1)), "", "") | {"columns": columns})
        else:
            each.append({"sprite": tiles_uri(traversal.tiles(position), SLIDER_BYTES // len(traversal.latents))})
    return {
        "each": each,
        "steps": steps,
        "aspect": width / height,
        "traversal": traversal,
        "axis": "real items, from the 2nd percentile to the 98th" if traversal.is_items else "standard deviations",
        "magnified": f", magnified {traversal.magnified:g} times" * (traversal.magnified != 1),
    }
