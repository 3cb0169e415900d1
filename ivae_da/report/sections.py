"""The report's sections on what differs, the kinds, bad items and the map."""

from dataclasses import replace
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from ivae_da.analysis.contrast import MOST_PANELS, Contrast
from ivae_da.analysis.kinds import Kinds, Sorting, kept_kinds, kinds_following, left_out
from ivae_da.analysis.maps import Map, kept_map, map_of
from ivae_da.analysis.outliers import Outliers, kept_outliers, outliers_of
from ivae_da.analysis.traits import kept_traits
from ivae_da.data.columns import column, columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.data.joining import is_image_name
from ivae_da.data.labels import one_spelling
from ivae_da.figures.canvas import tile_rows
from ivae_da.report.embedding import chart, tiles_uri
from ivae_da.report.maps import map_content
from ivae_da.store import BaseRun

MOST_MAPPED, EMBEDDED_FOR_PAGE = 100_000, 3000
LISTED_KINDS, LISTED_CONDITIONS, KIND_SIDE, KIND_BYTES = 30, 12, 64, 8000
ABOUT = {
    "figure": "The kinds, their shares and the findings",
    "units": "A dot for each unit",
    "means": "Each group's mean picture",
    "ends": "Items from both ends of a direction",
    "kinds": "Each kind's template and members",
    "traits": "Each kind's traits",
    "tree": "The kinds from coarse to fine",
    "evidence": "Evidence for the kinds",
    "outliers": "Damaged items, unusual ones or copies",
}


class Survey(NamedTuple):
    """Of the items that a page shows, whose latents are `z`."""

    z: Tensor
    outliers: Outliers
    map: Map


def survey_of(run: BaseRun, data: Dataset | None) -> Survey | None:
    """With the results that the run keeps of these very items, or else new ones."""
    if data is None or len(data.rows()) < 5:
        return None
    if len(data.rows()) > MOST_MAPPED:
        data = replace(data, kept=data.pick("all", MOST_MAPPED).sort().values)
    z = run.model.latents_of(data)
    outliers = kept_outliers(run, data) or outliers_of(run, data, z=z)
    return Survey(z, outliers, kept_map(run, data, z) or map_of(run, data, most=EMBEDDED_FOR_PAGE, z=z))


def result_sections(run: BaseRun, contrast: Contrast | None, survey: Survey | None, show: list[str]) -> dict[str, Any]:
    """None for a result that is not there."""
    sections: dict[str, Any] = dict.fromkeys(("contrast", "kinds", "outliers", "map"))
    kinds, sorting, followed = kept_kinds(run), None, ""
    if contrast:
        figures = contrast.figures()
        if "units" in figures and len(figures["units"].axes) <= MOST_PANELS:  # the composed figure has them all
            del figures["units"]
        sections["contrast"] = {"result": contrast, "charts": _charts(figures)}
    if survey:
        data, is_own = survey.map.data, run.is_own(survey.map.data)
        shown = _for_a_page(data, _columns_to_show(data, contrast if is_own else None, show))
        outliers = replace(survey.outliers, data=shown)
        sections["outliers"] = {"brief": outliers.in_brief, "result": outliers, "charts": _charts(outliers.figures())}
        sections["map"] = map_content(replace(survey.map, data=shown))
        if kinds and kinds.found.count > 1:
            gone = set(kinds.excluded if is_own else ())
            counts = [data.item_name(row) not in gone for row in data.rows().tolist()]
            sorting = Sorting(run.model, kinds, replace(shown, kept=data.rows()[counts]), survey.z[counts])
            followed = kinds_following(kinds, sorting.kind, data, sorting.rows)
    if kinds:
        sections["kinds"] = _kinds(run, kinds, sorting, contrast, followed)
    return sections


def _charts(figures: dict[str, Any]) -> list[dict[str, Any]]:
    return [chart(figure, name, ABOUT[name.partition("-")[0]]) for name, figure in figures.items()]


def _kinds(
    run: BaseRun, kinds: Kinds, sorting: Sorting | None, contrast: Contrast | None, followed: str
) -> dict[str, Any]:
    """Without the data, the decoder draws each kind."""
    figures, traits, pictured = {}, kept_traits(run), ""
    rows: list[Tensor] = []
    if sorting:
        figures = {f"kinds-{i}": sheet for i, sheet in enumerate(sorting.sheets()[:2], 1)} | sorting.trees()
        start, pictured = (0, "template, and typical items") if run.model.pinned else (1, "typical items")
        rows = [row[start : start + 4] for row in sorting.gallery(LISTED_KINDS)]
    elif "decoder" in run.model.parts:
        rows, pictured = list(run.model.render(kinds.centres[:LISTED_KINDS])[:, None]), "as the model draws it"
    figures |= dict(list(traits.figures().items())[:3] if traits else []) | kinds.figures()
    pictures = [tiles_uri(tiles[None], KIND_BYTES) for tiles in tile_rows(rows, KIND_SIDE)] if rows else []
    by, shares = _shares_by_condition(kinds, sorting, contrast)
    overall = sorting.shares.tolist() if sorting else kinds.shares
    listed = range(min(kinds.found.count, LISTED_KINDS) if kinds.found.count > 1 else 0)
    return {
        "brief": kinds.in_brief(overall),
        "evidence": " ".join(filter(None, [kinds.evidence, followed, left_out(run.model)])),
        "charts": _charts(figures),
        "pictured": pictured,
        "by": by,
        "conditions": list(shares),
        "rows": [(kinds.names[i], pictures and pictures[i], overall[i], shares.iloc[i].tolist()) for i in listed],
    }


def _shares_by_condition(kinds: Kinds, sorting: Sorting | None, contrast: Contrast | None) -> tuple[str, pd.DataFrame]:
    """A column for each condition: the contrast's own, or else those of the first column that the page holds."""
    every = range(kinds.found.count)
    if (
        contrast
        and contrast.kind_names
        and contrast.kinds == kinds.digest
        and len(contrast.levels) <= LISTED_CONDITIONS
    ):
        return contrast.by, pd.DataFrame(contrast.group_shares, contrast.levels).dropna().T
    if sorting is None:
        return "", pd.DataFrame(index=every)
    for name, cells in (sorting.data.metadata | columns_of(sorting.data)).items():
        values = one_spelling(cells[sorting.rows.numpy()])
        if 2 <= len(set(values) - {""}) <= LISTED_CONDITIONS:
            shares = pd.crosstab(sorting.kind, values, normalize="columns").drop(columns="", errors="ignore")
            return name, shares.reindex(every, fill_value=0)
    return "", pd.DataFrame(index=every)


def _columns_to_show(data: Dataset, contrast: Contrast | None, show: list[str]) -> dict[str, np.ndarray]:
    """Those that were asked for, and those of the contrast, with the values that it was made from."""
    columns = {name: column(replace(data, kept=None), name.strip(), "--show") for name in show}
    for name, values in contrast.columns.items() if contrast else []:
        columns[name] = np.array([values.get(data.item_name(row), "") for row in range(len(data))], object)
    return columns


def _for_a_page(data: Dataset, columns: dict[str, np.ndarray]) -> Dataset:
    """A page is passed on. So it names files without the folders above the data, and a table's rows by number."""
    names = data.file_names if data.file_names and is_image_name(data.file_names[0]) else None
    if names and any(PureWindowsPath(name).root for name in names):
        paths = [PureWindowsPath(name) for name in names]  # which takes either slash
        above = sum(
            1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*(each.parent.parts for each in paths)))
        )
        names = ["/".join(each.parts[above:]) for each in paths]
    y = None if data.reading.guessed_labels else data.y
    return replace(data, file_names=names, metadata=columns, extras={}, y=y)
