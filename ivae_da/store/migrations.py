"""Bring a run of an older format up to today's, in memory, as it is opened. No other file knows the older formats.

`migrate` does this for config.json, one format after another, and the other public functions do it for the run's other
files. The weights of every format load as they are.
"""

import filecmp
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ivae_da.data.preprocessing import DARK, Preprocessing
from ivae_da.data.rules import Rule
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.base import Model
from ivae_da.models.latents import POSE, Outcome
from ivae_da.models.status import FAILS, IDENTIFIED, INACTIVE, ON_AVERAGE, REPRODUCES
from ivae_da.models.summary import borne_out
from ivae_da.models.theorem import BY_CONSTRUCTION, NAMES
from ivae_da.settings import NONE
from ivae_da.store.reading import find_training_data, nearby
from ivae_da.store.record import FORMAT, RunRecord

Content = dict[str, Any]  # of a JSON file

STRAY_SCALES = 1.8  # a pinned latent's uncertainty over the scale of its prior, as measured on digits
OLD_LEVEL = 0.05  # up to format 7, an effect counted if its q was below this

# Formats 5 to 9 may store these switches of reading, each of which stands for the rules that came in one release.
SWITCHES = {
    "finds_channels": (),  # which --channels none says too
    "finds_masks": (Rule.SKIP_MASK_FILES, Rule.BINARISE_MASKS),
    "measures_depth": (Rule.KEEP_DEEP_PNGS, Rule.CLIP_HOT_PIXELS, Rule.KEEP_INTEGER_RANGE),
    "judges_header": (Rule.JUDGE_HEADER,),
    "needs_keys": (Rule.REFUSE_JOIN_BY_ORDER,),
    "merges_spellings": (Rule.MERGE_METADATA_SPELLINGS,),
    "keeps_copies_together": (Rule.KEEP_COPIES_TOGETHER,),
    "reads_lazily": (Rule.LEAVE_LARGE_FOLDERS_ON_DISK,),
    "digests_files": (Rule.DIGEST_FILES,),
    "keeps_pixels": (Rule.PAD_WITHOUT_RESAMPLING, Rule.RECORD_STRETCHED_SCALE),
    "knows_instruments": (
        Rule.SKIP_THUMBNAILS,
        Rule.READ_OTHER_JPEGS,
        Rule.MASK_BY_STORED_VALUES,
        Rule.REFUSE_HDF5_FRAMES,
        Rule.READ_CLASS_NAMES,
        Rule.MERGE_LABEL_SPELLINGS,
    ),
}


# config.json


def migrate(content: Content) -> Content:
    """Return the content of a config.json of any format up to today's as today's would hold it."""
    for number in range(content["format"], FORMAT):
        content = MIGRATIONS[number](content)
    return _without_switches(content)


def _with_reading(content: Content, reading: Content) -> Content:
    return {**content, "preprocessing": {**content["preprocessing"], "reading": reading}}


def _switched_off(content: Content, *switches: str) -> Content:
    reading = content["preprocessing"]["reading"]
    return _with_reading(content, {**reading, "rules": reading["rules"] | dict.fromkeys(switches, False)})


def _without_switches(content: Content) -> Content:
    """Replace any `SWITCHES` by the rules and the options that read the run's data as it was read in training.

    Only a rule that is off is stored. So a program that knows just the switches reads a new run rightly, and refuses
    an old one that was saved again.
    """
    reading = content["preprocessing"]["reading"]
    off = [name for name, is_on in reading["rules"].items() if not is_on]
    rules = {str(rule): False for name in off for rule in SWITCHES.get(name, (name,))}
    options, shape = content["options"], content["preprocessing"]["shape"]
    may_merge_files = len(shape) == 3 and shape[0] > 1 and options.get("channels") is None
    if "finds_channels" in off and may_merge_files:
        options = {**options, "channels": NONE}
    return _with_reading({**content, "options": options}, {**reading, "rules": rules})


def _from_format_1(content: Content) -> Content:
    """Format 1 kept no pixel range, which `fill_gaps` recovers from the data, and no record of what the user chose."""
    rest = dict(content)
    preprocessing = {name: rest.pop(name) for name in ("shape", "padding", "columns")}
    defaults = _format_1_defaults(content["config"]["model"], is_images=len(content["shape"]) == 3)
    return {
        **rest,
        "format": 2,
        "config": {**content["config"], "axes_blur": 1.6 / 28, "weight_decay": 0.0},  # 1.6 pixels of a digit
        "chosen": [name for name, value in content["config"].items() if value not in (None, *defaults.get(name, ()))],
        "preprocessing": {**preprocessing, "pixel_ranges": {}, "appearance": {}},
    }


def _format_1_defaults(model: str, is_images: bool) -> dict[str, tuple]:
    """Return the values that format 1 filled in by itself for each setting, for any of its models."""
    shared: dict[str, tuple] = {
        "prior": ("network",),
        "schedule": ("linear",),
        "views": (1,),
        "steps": (15_000, 20_000, 6000),
        "condition": ("data",),
        "family": ("gaussian",),
    }
    if is_images:
        return {
            **shared,
            "architecture": ("dense", "conv"),
            "width": (256,),
            "depth": (3,),
            "latents": (24,),
            "batch_size": (256, 32),
            "learning_rate": (4e-3, 2e-3),
            "policy": ("paper",),
            "axes": ("principal",),
            "likelihood": ("laplace",),
            "noise": (0.15 if model == "vae" else 0.005,),
        }
    return {
        **shared,
        "architecture": ("dense",),
        "width": (64,),
        "depth": (3, 2),
        "batch_size": (512,),
        "learning_rate": (1.5e-2, 3e-3),
        "policy": ("none",),
        "axes": ("likelihood", "raw"),
        "likelihood": ("gaussian",),
        "scaling": ("whiten",),
        "noise": (0.01,) if model == "flow" else (),
    }


def _from_format_2(content: Content) -> Content:
    """Format 2 chose the best weights on held-out rows, seeded all parts alike, and took -1 for a class."""
    beginnings = [f"seed {content['config']['seed']}"]
    if {"encoder", "decoder"} & set(content["own"]):
        beginnings.append("unknown modules")
    return {
        **content,
        "format": 3,
        "config": {"invert": False, "validation": False, **content["config"]},
        "preprocessing": {**content["preprocessing"], "minus_one_is_class": "-1" in content["classes"]},
        "beginnings": beginnings,
        "version": None,
    }


def _from_format_3(content: Content) -> Content:
    """Format 3 stretched images to their size, and had no rules of reading. Its paths are absolute, and stay so."""
    options = {**content["options"], "stretch": content["options"].get("image_size") is not None}
    return _with_reading({**content, "format": 4, "options": options}, {"legacy": True})


def _from_format_4(content: Content) -> Content:
    """Format 4 had one flag for all the switches of reading."""
    reading = dict(content["preprocessing"]["reading"])
    is_legacy = reading.pop("legacy")
    return _with_reading({**content, "format": 5}, {**reading, "rules": dict.fromkeys(SWITCHES, not is_legacy)})


def _from_format_5(content: Content) -> Content:
    """Format 5 held every folder of images in memory."""
    return _switched_off({**content, "format": 6}, "reads_lazily")


def _from_format_6(content: Content) -> Content:
    """Format 6 had one weight for the pose. Its shape models have no atlas, and so read as their network does."""
    pin = {"pin": 3.0} if "pull" in content["config"] else {}
    return {**content, "format": 7, "config": pin | content["config"]}


def _from_format_7(content: Content) -> Content:
    """Format 7 did not count its data."""
    return {**content, "format": 8, "counts": {}}


def _from_format_8(content: Content) -> Content:
    """Format 8 trained only with AdamW. Its preset `paper` was another model, whose settings now count as chosen.

    It cut outlines at Otsu's threshold, and had three switches of reading fewer.
    """
    config, chosen = content["config"], content["chosen"]
    if config["model"] != "features":
        config = {"optimiser": "adam", **config}
    if config.get("preset") == "paper":
        implied = "architecture policy prior family views noise optimiser batch_size learning_rate schedule axes amp"
        chosen = sorted({*chosen, *implied.split()})
    if config.get("outline") == "background":
        config = config | {"outline": "otsu"}
    content = {**content, "format": 9, "config": config, "chosen": chosen}
    return _switched_off(content, "digests_files", "keeps_pixels", "knows_instruments")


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
    """Return whether the run may hold a copy of a table that its options do not name, as it may up to format 3."""
    return not record.preprocessing.reading.follows(Rule.REFUSE_JOIN_BY_ORDER)  # which came with format 4


# The weights and the checkpoint


def fill_gaps(record: RunRecord, model: Model) -> None:
    """Add what older releases did not store. A run that was saved again by a later one has the same gaps."""
    summary = model.summary
    if not record.preprocessing.appearance:
        record.preprocessing = model.preprocessing = _recovered_preprocessing(record)
    if summary.column_stds is None and not model.is_images:  # the scaling comes close
        summary.column_stds = model.scaling.undo_matrix.norm(dim=0)
    if record.version is None:  # up to format 2, any match with a measure of ink was stored
        summary.factors = borne_out(model, summary.factors)
    if summary.strays is None and model.pinned:
        with torch.no_grad():
            scales = model.uncertainty(torch.zeros(1, *model.shape), model.axes.matrix)[0, model.axes.order]
        is_pose = torch.tensor(list(model.latents.role == POSE))
        summary.strays = torch.where(is_pose, STRAY_SCALES * scales, 0.0)


def _recovered_preprocessing(record: RunRecord) -> Preprocessing:
    """Measure the pixel range and the appearance on the data, if that is still on the disk.

    Without the data, all that is known is whether the background was black.
    """
    fitted = record.preprocessing
    data = find_training_data(record) if record.data and Path(record.data).exists() else None
    if data is not None:
        return replace(data.preprocessing(), padding=fitted.padding)
    is_on_black = fitted.is_images and fitted.padding == "zeros"
    return replace(fitted, appearance={"background": (0.0, 6 * DARK)}) if is_on_black else fitted


def steps_of(record: RunRecord, outcome: Outcome | None, in_checkpoint: Callable[[], int | None]) -> int | None:
    """Return how many steps the weights were trained for. Format 1 has no outcome to say so."""
    if outcome:
        return outcome.steps
    steps = record.settings().get("steps")
    return in_checkpoint() if steps is None else steps


def migrate_about(about: Content) -> Content:
    """Add the keys that an older weights file lacks in its description of the model."""
    return {"shape_names": {}, "outcome": None, "verdicts": [], "within": [], "backbone": None, **about}


def migrate_checkpoint(state: Content) -> Content:
    """Add what an older checkpoint lacks. Its scaling then follows from the data."""
    return {"scaling": {}, "spent": 0.0, "watch": {}, **state}


# check.json


def migrate_check(content: Content, model: Model) -> Content:
    """Return the content of a check of any format as today's would hold it."""
    lines = [_migrated_line(line) for line in content["lines"]]
    origins = model.latents.origin
    latents = [{"origin": origins[latent["index"]], **latent} for latent in content["latents"]]
    _fail_the_pinned(latents, lines, model)
    if model.summary.verdicts:  # up to format 8, a closed-form fit claimed too much
        for latent in latents:
            if latent["status"] == IDENTIFIED:
                latent["status"] = REPRODUCES
    migrated = {"lines": lines, "latents": latents, "factors": _migrated_factors(content, model)}
    return _with_one_answer({"summary": None, "theorem": [], **content, **migrated})


def _migrated_line(stored: Content) -> Content:
    """Format 2 said only in words that a line had too few items, and "above PCA" once ignored the interval."""
    line = {"too_few": stored["verdict"].startswith("too few"), **stored}
    if line["verdict"] == "above PCA" and line.get("interval") and line["interval"][0] <= line["pca"]:
        line["verdict"] = "not clearly above PCA"
    return line


def _migrated_factors(content: Content, model: Model) -> list[Content]:
    """Format 1, which has no summary, named latents after any match. Only the user's own factors stay unquestioned."""
    matches = [FactorMatch(**match) for match in content["factors"]]
    if not content.get("summary"):
        given = {line["name"] for line in content["lines"] if line["key"].startswith(("measured.", "true."))}
        inks = borne_out(model, [match for match in matches if match.factor not in given])
        matches = [match for match in matches if match.factor in given] + inks
    return list(map(asdict, matches))


def _fail_the_pinned(latents: list[Content], lines: list[Content], model: Model) -> None:
    """Up to format 7, a pinned latent that failed its own test could pass by repeating. Give it that test's status."""
    verdicts = {line["key"]: line["verdict"] for line in lines}
    terms = {index: term for term, index in model.pinned.items()}
    for latent in latents:
        verdict = verdicts.get(f"pinned.{terms.get(latent['index'])}", "follows it")
        if verdict != "follows it" and latent.get("status") != INACTIVE:
            latent |= {"status": ON_AVERAGE if verdict.endswith("on average") else FAILS, "mixes_with": []}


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
        lines[key]["section"] = "Further evidence on the prior"
        lines[key]["name"] = lines[key]["name"].replace("(iii)", "lambda")
    answer = r"Condition \(iii\) [^.]*\.( No finite test can prove it\.)?"
    return check | {"conclusion": re.sub(answer, "", check["conclusion"]).strip()}


# contrast.json and outliers.json


def migrate_contrast(content: Content) -> Content:
    """Return the content of a contrast of format 4 or later as today's would hold it.

    Up to format 7 there were no findings: each effect stood alone, over all kinds. Format 4 did not say what a contrast
    was made from, and format 5 could erase nothing.
    """
    if "findings" in content:
        return content
    levels, unit_groups = content["levels"], content["units"]["group"]
    group_units = [unit_groups.count(level) for level in levels]
    findings = _old_findings(content)
    tested = {effect["group"] for effect in content["effects"] if effect["p"] is not None}
    without_findings = tested - {finding["group"] for finding in findings}
    scope = re.sub(r": (left out|included|not tested)", r" was \1", content["scope"])
    return {
        "basis": None,
        "erased": "",
        **content,
        **_old_shares(content),
        "findings": findings,
        "missed": {group: [] for group in levels if group in without_findings},
        "is_familywise": False,
        "noun": "items",
        "unit_count": max(group_units) if content["is_paired"] else len(unit_groups),
        "group_units": group_units,
        "batches": _batch_counts(content),
        "suspect": None,
        "scope": scope.replace("and angle was", "and angle were"),
        **{name: [] for name in ("within", "only", "advice", "unit_shares")},
        **{name: {} for name in ("close", "reading", "scores", "galleries")},
    }


def _old_shares(content: Content) -> Content:
    """Return the kinds' names, and each group's share of each kind, from the old comparisons of two groups."""
    kinds = sorted({(share["kind"], share["name"]) for share in content["shares"]})
    shares = {
        (share[role], share["kind"]): share[f"share_in_{role}"]
        for share in content["shares"]
        for role in ("group", "reference")
    }
    return {
        "kind_names": [name for _, name in kinds],
        "group_shares": [[shares.get((level, kind), float("nan")) for kind, _ in kinds] for level in content["levels"]],
    }


def _batch_counts(content: Content) -> tuple[int, int]:
    """Return the number of batches, and of those that hold several groups."""
    if not content["batch"]:
        return 0, 0
    groups_in_batch = pd.DataFrame(content["columns"]).groupby(content["batch"])[content["by"]].nunique()
    return len(groups_in_batch), int((groups_in_batch > 1).sum())


def _old_findings(content: Content) -> list[Content]:
    """Return a finding for each share that differed, and one for each group's largest effect with the rest beside."""
    findings: list[Content] = []
    for number, group in enumerate(content["levels"]):
        for share in _significant(content["shares"], group):
            findings.append(
                {
                    **{name: 100 * share[name] for name in ("effect", "low", "high")},
                    "about": "kinds",
                    "unit": "points",
                    "kind": share["kind"],
                    "number": 2 * number,
                    "group": group,
                    "p": share["q"],
                }
            )
        if effects := _significant(content["effects"], group):
            largest, *others = effects
            findings.append(
                {
                    **{name: largest[name] for name in ("effect", "low", "high", "group")},
                    "p": largest["q"],
                    "latents": [largest["latent"]],
                    "along": [effect["latent"] for effect in others],
                    "about": "direction",
                    "unit": "standard deviations",
                    "number": 2 * number + 1,
                }
            )
    return findings


def _significant(tests: list[Content], group: str) -> list[Content]:
    return [test for test in tests if test["group"] == group and test["q"] is not None and test["q"] < OLD_LEVEL]


def contrast_to_remake(content: Content, record: RunRecord, folder: Path) -> tuple[Content, Content] | None:
    """Return the arguments and the data options that make a contrast of format 3 again, or None for a later one.

    Format 3 kept only a contrast's arguments. It copied that contrast's table into the run, and took the items as
    independent where it had no unit.
    """
    if "effects" in content:
        return None
    arguments = dict(content)
    options = {}
    copy = next(folder.glob("metadata.*"), None)
    if arguments.pop("metadata") and copy and not _is_copy_of(copy, record.options.metadata):
        options["metadata"] = str(copy)
    if exclude := arguments.pop("exclude"):
        options["exclude"] = nearby(exclude, folder)
    if not arguments["unit"]:
        arguments["unit"] = None if record.options.groups else NONE
    return arguments, options


def _is_copy_of(copy: Path, original: str | None) -> bool:
    return original is not None and Path(original).is_file() and filecmp.cmp(original, copy, shallow=False)


def tells_damage(outliers: Content) -> bool:
    """Return whether kept outliers tell damaged items from unusual ones. Up to format 7 they must be scored again."""
    return "flagged" in outliers
