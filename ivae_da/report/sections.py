"""The report's sections on what differs, the kinds, bad items and the map."""

from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis.contrast import MOST_PANELS, Contrast
from ivae_da.analysis.kinds import Kinds, Sorting, kept_kinds, kinds_following, left_out
from ivae_da.analysis.maps import EXCLUDED, FEWEST_MAPPED, Map, kept_map, map_of
from ivae_da.analysis.outliers import Outliers, kept_outliers, outliers_of
from ivae_da.analysis.traits import kept_traits
from ivae_da.data.columns import column, columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.data.file_names import is_image_name
from ivae_da.data.labels import one_spelling
from ivae_da.figures.canvas import tile_rows
from ivae_da.report.embedding import chart, tiles_uri
from ivae_da.report.maps import map_content
from ivae_da.store import BaseRun

# These limits keep the page small, and quick to write.
MOST_SURVEYED = 100_000  # items that are scored and mapped
MOST_EMBEDDED = 3000  # of those, which t-SNE places
LISTED_KINDS = 30  # rows of the table of kinds
LISTED_CONDITIONS = 12  # its columns of shares
PICTURES_OF_A_KIND = 4  # in its row of that table
PICTURE_SIDE = 64  # pixels
ROW_BYTES = 8000  # for the pictures of one row
SHEETS_OF_KINDS = 2
SHEETS_OF_TRAITS = 3
CAPTIONS = {  # by the first word of a figure's name
    "figure": "The kinds, their shares and the findings",
    "units": "A dot for each unit",
    "means": "Each group's mean picture",
    "drawn": "Real items, and the same items as a decoder draws them with each group's average difference",
    "ends": "Items from both ends of a direction",
    "kinds": "Each kind's template and members",
    "traits": "Each kind's traits",
    "tree": "The kinds from coarse to fine",
    "evidence": "Evidence for the kinds",
    "outliers": "Damaged items, unusual ones or copies",
}


class Survey(NamedTuple):
    """The latents (N, n), the outliers and the map of the items that a page shows."""

    z: Tensor
    outliers: Outliers
    map: Map


def survey_of(run: BaseRun, data: Dataset | None) -> Survey | None:
    """Survey the items, with the results that the run keeps of them or else new ones. Too few items give None."""
    if data is None or len(data.rows()) < FEWEST_MAPPED:
        return None
    if len(data.rows()) > MOST_SURVEYED:
        data = replace(data, kept=data.pick("all", MOST_SURVEYED).sort().values)
    z = run.model.latents_of(data)
    outliers = kept_outliers(run, data) or outliers_of(run, data, z=z)
    places = kept_map(run, data, z) or map_of(run, data, most=MOST_EMBEDDED, z=z)
    return Survey(z, outliers, places)


def result_sections(run: BaseRun, contrast: Contrast | None, survey: Survey | None, show: list[str]) -> dict[str, Any]:
    """Return what the page's template needs for each of its four sections, or None for a result that is not there.

    `show` names the columns of the metadata that the page may hold.
    """
    sections: dict[str, Any] = dict.fromkeys(("contrast", "kinds", "outliers", "map"))
    kinds = kept_kinds(run)
    sorting, following = None, ""
    if contrast:
        sections["contrast"] = _contrast_section(contrast)
    if survey:
        data = survey.map.data
        is_own = run.is_own(data)
        shown = _for_a_page(data, _columns_to_show(data, contrast if is_own else None, show))
        outliers = replace(survey.outliers, data=shown)
        sections["outliers"] = {"brief": outliers.in_brief, "result": outliers, "charts": _charts(outliers.figures())}
        sections["map"] = map_content(replace(survey.map, data=shown))
        if kinds and kinds.count > 1:
            fitted_without = set(kinds.excluded if is_own else ())
            is_sorted = [data.item_name(row) not in fitted_without for row in data.rows().tolist()]
            sorting = Sorting(run.model, kinds, replace(shown, kept=data.rows()[is_sorted]), survey.z[is_sorted])
            following = kinds_following(kinds, sorting.kind, data, sorting.rows)
    if kinds:
        sections["kinds"] = _kinds_section(run, kinds, sorting, contrast, following)
    return sections


def _charts(figures: dict[str, Figure]) -> list[dict[str, Any]]:
    return [chart(figure, name, CAPTIONS[name.partition("-")[0]]) for name, figure in figures.items()]


def _contrast_section(contrast: Contrast) -> dict[str, Any]:
    figures = contrast.figures()
    if "units" in figures and len(figures["units"].axes) <= MOST_PANELS:  # the composed figure has them all
        del figures["units"]
    return {"result": contrast, "charts": _charts(figures)}


def _kinds_section(
    run: BaseRun, kinds: Kinds, sorting: Sorting | None, contrast: Contrast | None, following: str
) -> dict[str, Any]:
    """Describe the kinds. `sorting` is None without the data, and `following` says which kinds follow a column."""
    heading, pictures = _pictures_of_kinds(run, kinds, sorting)
    by, shares = _shares_by_condition(kinds, sorting, contrast)
    overall = sorting.shares.tolist() if sorting else kinds.shares
    listed = min(kinds.count, LISTED_KINDS) if kinds.count > 1 else 0
    return {
        "brief": kinds.in_brief(overall),
        "evidence": " ".join(filter(None, [kinds.evidence, following, left_out(run.model)])),
        "charts": _charts(_figures_of_kinds(run, kinds, sorting)),
        "pictured": heading,
        "by": by,
        "conditions": list(shares),
        "rows": [
            (kinds.names[kind], pictures[kind] if pictures else None, overall[kind], shares.iloc[kind].tolist())
            for kind in range(listed)
        ],
    }


def _figures_of_kinds(run: BaseRun, kinds: Kinds, sorting: Sorting | None) -> dict[str, Figure]:
    figures = {}
    if sorting:
        figures = {f"kinds-{number}": sheet for number, sheet in enumerate(sorting.sheets()[:SHEETS_OF_KINDS], 1)}
        figures |= sorting.trees()
    traits = kept_traits(run, kinds)
    if traits:
        figures |= dict(list(traits.figures().items())[:SHEETS_OF_TRAITS])
    return figures | kinds.figures()


def _pictures_of_kinds(run: BaseRun, kinds: Kinds, sorting: Sorting | None) -> tuple[str, list[str]]:
    """Return a heading, and each kind's picture as a data URI. Without the data, the decoder draws the kinds."""
    if sorting and run.model.pinned:
        heading = "template, and typical items"
        rows = [row[:PICTURES_OF_A_KIND] for row in sorting.gallery(LISTED_KINDS)]
    elif sorting:  # a template of items that cannot be aligned is only a blur
        heading = "typical items"
        rows = [row[1 : 1 + PICTURES_OF_A_KIND] for row in sorting.gallery(LISTED_KINDS)]
    elif "decoder" in run.model.parts:
        heading = "as the model draws it"
        rows = list(run.model.render(kinds.centres[:LISTED_KINDS])[:, None])
    else:
        return "", []
    return heading, [tiles_uri(tiles[None], ROW_BYTES) for tiles in tile_rows(rows, PICTURE_SIDE)]


def _shares_by_condition(kinds: Kinds, sorting: Sorting | None, contrast: Contrast | None) -> tuple[str, pd.DataFrame]:
    """Return the name of a column of the data, and a table of each kind's share in each of that column's values.

    It is the contrast's column if that was made with these kinds, and else the first suitable one that the page holds.
    """
    is_of_these_kinds = contrast is not None and bool(contrast.kind_names) and contrast.kinds == kinds.digest
    if contrast and is_of_these_kinds and len(contrast.levels) <= LISTED_CONDITIONS:
        return contrast.by, pd.DataFrame(contrast.group_shares, contrast.levels).dropna().T
    if sorting:
        for name, cells in (sorting.data.metadata | columns_of(sorting.data)).items():
            values = one_spelling(cells[sorting.rows.numpy()])
            if 2 <= len(set(values) - {""}) <= LISTED_CONDITIONS:
                shares = pd.crosstab(sorting.kind, values, normalize="columns").drop(columns="", errors="ignore")
                return name, shares.reindex(range(kinds.count), fill_value=0)
    return "", pd.DataFrame(index=range(kinds.count))


def _columns_to_show(data: Dataset, contrast: Contrast | None, show: list[str]) -> dict[str, np.ndarray]:
    """Return the columns that were asked for, and the contrast's columns with the values that it was made from."""
    columns = {name: column(replace(data, kept=None), name.strip(), "--show") for name in show}
    if contrast:
        own = columns_of(data)
        for name, values in contrast.columns.items():
            # An item that the contrast excluded has its value only in the data, and there only if the run read it.
            others = own.get(name, [EXCLUDED if contrast.excluded else ""] * len(data))
            columns[name] = np.array([values.get(data.item_name(row), others[row]) for row in range(len(data))], object)
    return columns


def _for_a_page(data: Dataset, columns: dict[str, np.ndarray]) -> Dataset:
    """Return the data with only these columns, and nothing else that may be private, since a page is passed on.

    Images keep their names without the folders above the data. The rows of a table go by their numbers, and labels
    that were only guessed are left out.
    """
    names = None
    if data.file_names and is_image_name(data.file_names[0]):
        names = _without_shared_folders(data.file_names)
    labels = None if data.reading.guessed_labels else data.y
    return replace(data, file_names=names, metadata=columns, extras={}, y=labels)


def _without_shared_folders(names: list[str]) -> list[str]:
    """If any name is an absolute path, take off the folders that all of them start with."""
    paths = [PureWindowsPath(name) for name in names]  # which takes either slash
    if not any(path.root for path in paths):
        return names
    shared = 0
    for folders in zip(*(path.parent.parts for path in paths)):
        if len(set(folders)) > 1:
            break
        shared += 1
    return ["/".join(path.parts[shared:]) for path in paths]
