"""One self-contained HTML page that shows what a run keeps. Its markup, style and script are in `page`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ivae_da.analysis.contrast import Contrast
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.analysis.maps import MapSize
from ivae_da.analysis.pictures import charts_of, usual_traversal
from ivae_da.checks.advice import Adviser
from ivae_da.checks.record import Check
from ivae_da.checks.statuses import MEANINGS, by_status
from ivae_da.checks.verdicts import caveats
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.figures.traversals import Traversal
from ivae_da.files import shown, without_whole_paths
from ivae_da.identify.factors import is_line_art
from ivae_da.models.latents import TOP, Verdict
from ivae_da.models.status import INACTIVE
from ivae_da.report import listing, words
from ivae_da.report.embedding import chart, tiles_uri
from ivae_da.report.methods import methods_text
from ivae_da.report.sections import Survey, result_sections
from ivae_da.store import BaseRun
from ivae_da.store.commands import repeat_command

# A slider shows a picture for each of its steps. It gets fewer steps if one step's pictures hold many values.
SLIDER_STEPS = 17
FEW_SLIDER_STEPS = 5
MAX_STEP_VALUES = 200_000
SLIDER_BYTES = 900_000  # for the pictures of all the sliders together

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
    """Return the page's HTML. Every status on it is that of `run.latents`.

    Arguments:
        titles: One for each latent.
        survey: The map and the outliers of the items that the page shows.
        data: The data for the parts that show items, which are left out without it.
        show: The columns of the data that the page may hold, to colour the map by.
    """
    if show and data is None:
        raise UserError("--show needs the run's data, which was not found; give that with --data")
    model, record, table = run.model, run.record, run.latents
    outcome = model.summary.outcome
    adviser = Adviser.of(run)
    traversal = _traversal(run, titles, data, show)
    command, differences = repeat_command(record, run.steps, outcome.items if outcome else None)
    steps_after_contrast = adviser.after(contrast) if contrast else []
    return _template().render(
        # The first screen.
        name=run.title,
        about=words.about(run, check),
        statuses=by_status(words.in_plain_names(table)),
        meanings=MEANINGS,
        caveats=caveats(check) if check else [],
        kinds_standing="" if (table.status == INACTIVE).all() else words.kinds_standing(kept_kinds(run), check),
        steps=steps_after_contrast + words.next_steps(adviser, check),
        # What the advised commands depend on.
        adviser=adviser,
        has_own_data=data is not None and run.is_own(data),
        is_elsewhere=run.folder is not None and Path(shown(str(run.place))).resolve() != run.place.resolve(),
        # The contrast, the kinds, the map and the damaged items.
        results=result_sections(run, contrast, survey, show),
        unsurveyed=len(data.rows()) - len(survey.z) if data and survey else 0,
        # The latents.
        latent_count=len(titles),
        hidden_latents=words.hidden_latents(table, TOP),
        latents=_latents(table, titles, check, model.summary.verdicts),
        sliders=_sliders(traversal) if traversal else None,
        data_name=data.name if data else None,
        pictures={name: chart(figure, name, CAPTIONS[name]) for name, figure in charts_of(model, data).items()},
        # The checks.
        check=check,
        checks=listing.listed(check, adviser, has_ink=_has_ink(run, data)) if check else None,
        charts=[chart(figure, name, name) for name, figure in check.figures().items()] if check else [],
        # The methods and the settings.
        methods=methods_text(run, contrast, MapSize(len(survey.z), survey.map.embedded) if survey else None),
        about_model=model.about,
        settings=record.with_paths(shown).settings(),
        command=command,
        differences=differences,
    )


def _has_ink(run: BaseRun, data: Dataset | None) -> bool:
    """Return whether the items are line art, in which slant and thickness mean something."""
    if data is None:
        return run.record.settings().get("recipe") in ("strokes", "masks")
    return data.is_images and is_line_art(data.examples())


def _template() -> jinja2.Template:
    """Load the page's template. It escapes every value, since names come from the user's files."""
    loader = jinja2.PackageLoader(__name__, "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["without_paths"] = without_whole_paths
    return environment.get_template("report.html")


def _traversal(run: BaseRun, titles: list[str], data: Dataset | None, show: list[str]) -> Traversal | None:
    """Return the traversal that the sliders show, if one can be drawn."""
    step_values = len(run.model.summary.centres) * math.prod(run.model.shape)
    traversal = usual_traversal(run, titles, data, SLIDER_STEPS if step_values <= MAX_STEP_VALUES else FEW_SLIDER_STEPS)
    # Labels that were only guessed from the data may be patients' names, and a page is passed on.
    if traversal and run.record.preprocessing.reading.guessed_labels and "label" not in show:
        return replace(traversal, row_names=[f"class {i + 1}" for i in range(len(traversal.row_names))])
    return traversal


def _latents(
    table: pd.DataFrame, titles: list[str], check: Check | None, verdicts: list[Verdict]
) -> list[dict[str, Any]]:
    """Return what latent.html shows of each leading latent: its row of the table, and what the check adds."""
    checked = {latent.index: latent for latent in check.latents} if check else {}
    is_disjoint = check is not None and check.disjoint
    return [
        {
            **row,
            "number": i + 1,
            "title": titles[i],
            "partners": [index + 1 for index in checked[i].mixes_with] if i in checked else [],
            "measured": verdicts[i].measured if i < len(verdicts) else None,
            "drawing": checked[i].drawing if i in checked else None,
            "agreement": checked[i].reproduces if is_disjoint and i in checked else None,
        }
        for i, row in enumerate(table[:TOP].to_dict("records"))
    ]


def _sliders(traversal: Traversal) -> dict[str, Any]:
    """Return what latent.html needs to give each latent of the traversal a slider."""
    _, steps, _, height, width = traversal.tiles(0).shape
    return {
        "by_latent": [_slider(traversal, position) for position in range(len(traversal.latents))],
        "steps": steps,
        "aspect": width / height,
        "traversal": traversal,
        "axis": _axis(traversal),
        "magnified": f", magnified {traversal.magnified:g} times" if traversal.magnified != 1 else "",
    }


def _axis(traversal: Traversal) -> str:
    """Say what the steps of a traversal are, for the caption of its saved picture."""
    if not (traversal.is_items or traversal.is_drawn):
        return "standard deviations"
    return f"{'drawn pictures' if traversal.is_drawn else 'real items'}, from the 2nd percentile to the 98th"


def _slider(traversal: Traversal, position: int) -> dict[str, Any]:
    """Return what one slider moves through.

    For images that is a sprite of all its tiles, from which the script also makes a picture to save. For vectors it is
    the change of each column at each step, and the picture to save is drawn here.
    """
    if not traversal.is_vectors:
        return {"sprite": tiles_uri(traversal.tiles(position), SLIDER_BYTES // len(traversal.latents))}
    columns = [(name, changes.round(2).tolist()) for name, changes in traversal.column_changes(position)]
    return chart(traversal.figure(range(position, position + 1)), "", "") | {"columns": columns}
