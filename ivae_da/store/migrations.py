"""Bring a run of an older format up to today's, in memory, as it is opened. No other file knows the older formats.

The weights of every format load as they are.
"""

import filecmp
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ivae_da.data.preprocessing import DARK, Preprocessing, Rules
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.base import Model
from ivae_da.models.latents import FAILS, IDENTIFIED, INACTIVE, ON_AVERAGE, POSE, REPRODUCES, Outcome
from ivae_da.models.summary import borne_out
from ivae_da.models.theorem import BY_CONSTRUCTION, NAMES
from ivae_da.settings import NONE
from ivae_da.store.reading import find_training_data, nearby
from ivae_da.store.record import FORMAT, RunRecord

Content = dict[str, Any]
STRAY_SCALES = 1.8  # a pinned latent's uncertainty over the scale of its prior, as measured on digits


def migrate(content: Content) -> Content:
    for number in range(content["format"], FORMAT):
        content = MIGRATIONS[number](content)
    return content


def _from_format_1(content: Content) -> Content:
    """Format 1 kept no pixel range, which `fill_gaps` recovers from the data, and no record of what the user chose."""
    rest = dict(content)
    preprocessing = {name: rest.pop(name) for name in ("shape", "padding", "columns")}
    usual = _format_1_defaults(content["config"], len(content["shape"]) == 3)
    chosen = [name for name, value in content["config"].items() if value not in (None, *usual.get(name, ()))]
    config = {**content["config"], "axes_blur": 1.6 / 28, "weight_decay": 0.0}
    return {
        **rest,
        "format": 2,
        "config": config,
        "chosen": chosen,
        "preprocessing": {**preprocessing, "pixel_ranges": {}, "appearance": {}},
    }


def _from_format_2(content: Content) -> Content:
    """Format 2 chose the best weights on held-out rows, seeded all parts alike, and took -1 for a class."""
    has_own_modules = {"encoder", "decoder"} & set(content["own"])
    return {
        **content,
        "format": 3,
        "config": {"invert": False, "validation": False, **content["config"]},
        "preprocessing": {**content["preprocessing"], "minus_one_is_class": "-1" in content["classes"]},
        "beginnings": [f"seed {content['config']['seed']}", *(["unknown modules"] if has_own_modules else [])],
        "version": None,
    }


def _from_format_3(content: Content) -> Content:
    """Format 3 stretched images to their size, and had no rules of reading. Its paths are whole, and stay so."""
    options = {**content["options"], "stretch": content["options"].get("image_size") is not None}
    preprocessing = {**content["preprocessing"], "reading": {"legacy": True}}
    return {**content, "format": 4, "options": options, "preprocessing": preprocessing}


def _from_format_4(content: Content) -> Content:
    """Format 4 had one flag for all the rules of reading."""
    reading = dict(content["preprocessing"]["reading"])
    rules = dict.fromkeys(asdict(Rules()), not reading.pop("legacy"))
    return {
        **content,
        "format": 5,
        "preprocessing": {**content["preprocessing"], "reading": reading | {"rules": rules}},
    }


def _from_format_5(content: Content) -> Content:
    """Format 5 held every folder of images in memory."""
    reading = content["preprocessing"]["reading"]
    reading = reading | {"rules": reading["rules"] | {"reads_lazily": False}}
    return {**content, "format": 6, "preprocessing": {**content["preprocessing"], "reading": reading}}


def _from_format_6(content: Content) -> Content:
    """Format 6 had one weight for the pose. Its shape models have no atlas, and so read as their network does."""
    pin = {"pin": 3.0} if "pull" in content["config"] else {}
    return {**content, "format": 7, "config": pin | content["config"]}


def _from_format_7(content: Content) -> Content:
    """Format 7 did not count its data."""
    return {**content, "format": 8, "counts": {}}


def _from_format_8(content: Content) -> Content:
    """Format 8 trained only with AdamW. Its preset `paper` was another model, whose settings now count as chosen.

    It cut outlines at Otsu's threshold, and had three rules of reading fewer.
    """
    config, chosen = content["config"], content["chosen"]
    if config["model"] != "features":
        config = {"optimiser": "adam", **config}
    if config.get("preset") == "paper":
        implied = "architecture policy prior family views noise optimiser batch_size learning_rate schedule axes amp"
        chosen = sorted({*chosen, *implied.split()})
    if config.get("outline") == "background":
        config = config | {"outline": "otsu"}
    reading = content["preprocessing"]["reading"]
    later = dict.fromkeys(("digests_files", "keeps_pixels", "knows_instruments"), False)
    reading = reading | {"rules": reading["rules"] | later}
    preprocessing = {**content["preprocessing"], "reading": reading}
    return {**content, "format": 9, "config": config, "chosen": chosen, "preprocessing": preprocessing}


def _format_1_defaults(config: Content, is_images: bool) -> dict[str, tuple]:
    """The values that format 1 filled in by itself, for any of its models."""
    shared: dict[str, tuple] = {
        "prior": ("network",),
        "schedule": ("linear",),
        "views": (1,),
        "steps": (15_000, 20_000, 6000),
    }
    shared |= {"condition": ("data",), "family": ("gaussian",)}
    if is_images:
        noise = 0.15 if config["model"] == "vae" else 0.005
        sized: dict[str, tuple] = {
            "width": (256,),
            "depth": (3,),
            "batch_size": (256, 32),
            "learning_rate": (4e-3, 2e-3),
        }
        named: dict[str, tuple] = {
            "policy": ("paper",),
            "axes": ("principal",),
            "likelihood": ("laplace",),
            "latents": (24,),
        }
        return {**shared, **sized, **named, "architecture": ("dense", "conv"), "noise": (noise,)}
    sized = {"width": (64,), "depth": (3, 2), "batch_size": (512,), "learning_rate": (1.5e-2, 3e-3)}
    named = {"axes": ("likelihood", "raw"), "likelihood": ("gaussian",), "scaling": ("whiten",), "policy": ("none",)}
    return {
        **shared,
        **sized,
        **named,
        "architecture": ("dense",),
        "noise": (0.01,) if config["model"] == "flow" else (),
    }


MIGRATIONS = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
    4: _from_format_4,
    5: _from_format_5,
    6: _from_format_6,
    7: _from_format_7,
    8: _from_format_8,
}


def has_unnamed_tables(record: RunRecord) -> bool:
    """Before format 4, a run may hold a copy of a table that its options do not name."""
    return not record.preprocessing.reading.rules.needs_keys


def fill_gaps(record: RunRecord, model: Model) -> None:
    """Add what older releases did not store. A run that was saved again by a later one has the same gaps."""
    summary = model.summary
    if not record.preprocessing.appearance:
        record.preprocessing = model.preprocessing = _recovered_preprocessing(record)
    if summary.column_stds is None and not model.is_images:  # the scaling comes close
        summary.column_stds = model.scaling.undo_matrix.norm(dim=0)
    if record.version is None:  # any match with ink was stored
        summary.factors = borne_out(model, summary.factors)
    if summary.strays is None and model.pinned:
        with torch.no_grad():
            scales = model.uncertainty(torch.zeros(1, *model.shape), model.axes.matrix)[0, model.axes.order]
        summary.strays = STRAY_SCALES * scales * torch.tensor(list(model.latents.role == POSE))


def _recovered_preprocessing(record: RunRecord) -> Preprocessing:
    """The pixel range and the appearance, from the data if that is still on the disk."""
    fitted = record.preprocessing
    data = find_training_data(record) if record.data and Path(record.data).exists() else None
    if data is not None:
        return replace(data.preprocessing(), padding=fitted.padding)
    is_on_black = fitted.is_images and fitted.padding == "zeros"
    return replace(fitted, appearance={"background": (0.0, 6 * DARK)}) if is_on_black else fitted


def steps_of(record: RunRecord, outcome: Outcome | None, in_checkpoint: Callable[[], int | None]) -> int | None:
    """How many steps the weights were trained for. Format 1 has no outcome to say so."""
    if outcome:
        return outcome.steps
    steps = record.settings().get("steps")
    return in_checkpoint() if steps is None else steps


def migrate_about(about: Content) -> Content:
    """Of the weights file."""
    return {"shape_names": {}, "outcome": None, "verdicts": [], "within": [], "backbone": None, **about}


def migrate_checkpoint(state: Content) -> Content:
    """Older ones had no scaling, which then follows from the data, and nothing of the held-out items."""
    return {"scaling": {}, "spent": 0.0, "watch": {}, **state}


def migrate_check(content: Content, model: Model) -> Content:
    """Format 2 said only in words that a line had too few items, and format 1 named latents after any match."""
    lines = [{"too_few": line["verdict"].startswith("too few"), **line} for line in content["lines"]]
    matches = [FactorMatch(**match) for match in content["factors"]]
    if not content.get("summary"):
        given = {line["name"] for line in lines if line["key"].startswith(("measured.", "true."))}
        inks = borne_out(model, [match for match in matches if match.factor not in given])
        matches = [match for match in matches if match.factor in given] + inks
    origins = model.latents.origin
    latents = [{"origin": origins[each["index"]], **each} for each in content["latents"]]
    _fail_the_pinned(latents, lines, model)
    for latent in latents if model.summary.verdicts else []:  # up to format 8, a closed-form fit claimed too much
        latent["status"] = REPRODUCES if latent["status"] == IDENTIFIED else latent["status"]
    for line in lines:
        if line["verdict"] == "above PCA" and line.get("interval") and line["interval"][0] <= line["pca"]:
            line["verdict"] = "not clearly above PCA"
    added = {"lines": lines, "latents": latents, "factors": list(map(asdict, matches))}
    return _with_one_answer({"summary": None, "theorem": [], **content, **added})


def _with_one_answer(check: Content) -> Content:
    """Formats 7 and 8 answered each condition in `theorem`, and again in other words in a line and the conclusion."""
    if not check["theorem"] or "rank" in check["theorem"][0]:
        return check
    lines = {line["key"]: line for line in check["lines"]}
    for key, condition in zip(NAMES, check["theorem"]):
        numbers = [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", condition["number"])]
        rank, needed = numbers if len(numbers) == 2 else (None, None)
        condition |= {"rank": rank, "needed": needed}
        if key in lines:
            if lines[key]["verdict"] == BY_CONSTRUCTION:
                condition["verdict"] = BY_CONSTRUCTION
            lines[key] |= {"name": condition["name"], "verdict": condition["verdict"], "note": condition["sentence"]}
            lines[key] |= {"value": rank, "needed": needed, "untrained": None}
    for key in lines.keys() & {"tangent", "variability", "dependence"}:
        lines[key] |= {
            "section": "Further evidence on the prior",
            "name": lines[key]["name"].replace("(iii)", "lambda"),
        }
    answer = r"Condition \(iii\) [^.]*\.( No finite test can prove it\.)?"
    return check | {"conclusion": re.sub(answer, "", check["conclusion"]).strip()}


def _fail_the_pinned(latents: list[Content], lines: list[Content], model: Model) -> None:
    """Up to format 7, a pinned latent that failed its own test could pass by repeating."""
    verdicts = {line["key"]: line["verdict"] for line in lines}
    terms = {index: term for term, index in model.pinned.items()}
    for latent in latents:
        verdict = verdicts.get(f"pinned.{terms.get(latent['index'])}", "follows it")
        if verdict != "follows it" and latent.get("status") != INACTIVE:
            latent |= {"status": ON_AVERAGE if verdict.endswith("on average") else FAILS, "mixes_with": []}


def migrate_contrast(content: Content) -> Content:
    """Up to format 7 there were no findings: each effect stood alone, over all kinds, and counted from a q of 0.05.

    Format 4 did not say what a contrast was made from, and format 5 could erase nothing.
    """
    if "findings" in content:
        return content
    levels, groups, by, batch = content["levels"], content["units"]["group"], content["by"], content["batch"]
    kinds = sorted({(each["kind"], each["name"]) for each in content["shares"]})
    shares = {
        (each[role], each["kind"]): each[f"share_in_{role}"]
        for each in content["shares"]
        for role in ("group", "reference")
    }
    mixed = pd.DataFrame(content["columns"]).groupby(batch)[by].nunique() if batch else pd.Series([], dtype=int)
    scope = re.sub(r": (left out|included|not tested)", r" was \1", content["scope"])
    findings = _old_findings(content)
    counts = [groups.count(level) for level in levels]
    tested = {each["group"] for each in content["effects"] if each["p"] is not None}
    return {"basis": None, "erased": "", **content} | {
        "findings": findings,
        "missed": {group: [] for group in levels if group in tested - {each["group"] for each in findings}},
        "is_familywise": False,
        "noun": "items",
        "unit_count": max(counts) if content["is_paired"] else len(groups),
        "group_units": counts,
        "batches": (len(mixed), int((mixed > 1).sum())),
        "suspect": None,
        "kind_names": [name for _, name in kinds],
        "group_shares": [[shares.get((level, kind), float("nan")) for kind, _ in kinds] for level in levels],
        "scope": scope.replace("and angle was", "and angle were"),
        **{name: [] for name in ("within", "only", "advice", "unit_shares")},
        **{name: {} for name in ("close", "reading", "scores", "galleries")},
    }


def _old_findings(content: Content) -> list[Content]:
    """For each group its shares, and its largest effect with the others beside it."""
    findings: list[Content] = []
    for number, group in enumerate(content["levels"]):
        shares, effects = (
            [each for each in content[name] if each["group"] == group and each["q"] is not None and each["q"] < 0.05]
            for name in ("shares", "effects")
        )
        for each in shares:
            amounts = {name: 100 * each[name] for name in ("effect", "low", "high")}
            findings.append(amounts | {"about": "kinds", "unit": "points", "kind": each["kind"], "number": 2 * number})
            findings[-1] |= {"group": group, "p": each["q"]}
        for each in effects[:1]:
            amounts = {name: each[name] for name in ("effect", "low", "high", "group")} | {"p": each["q"]}
            latents = {"latents": [each["latent"]], "along": [other["latent"] for other in effects[1:]]}
            findings.append(
                amounts | latents | {"about": "direction", "unit": "standard deviations", "number": 2 * number + 1}
            )
    return findings


def tells_damage(outliers: Content) -> bool:
    """Up to format 7 they did not tell damaged items from unusual ones, so the report scores the items again."""
    return "flagged" in outliers


def contrast_to_remake(content: Content, record: RunRecord, folder: Path) -> tuple[Content, Content] | None:
    """Format 3 kept only the arguments of a contrast: these, and the data options. None for a whole result.

    It copied that contrast's table into the run, and took the items as independent where it had no unit.
    """
    if "effects" in content:
        return None
    asked, options = dict(content), {}
    kept, own = next(folder.glob("metadata.*"), None), record.options.metadata
    if asked.pop("metadata") and kept and not (own and Path(own).is_file() and filecmp.cmp(own, kept, shallow=False)):
        options["metadata"] = str(kept)
    if exclude := asked.pop("exclude"):
        options["exclude"] = nearby(exclude, folder)
    return asked | {"unit": asked["unit"] or (None if record.options.groups else NONE)}, options
