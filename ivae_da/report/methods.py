"""Methods for a paper, in prose, from what the run stores and nothing else."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ivae_da.analysis.contrast import Contrast
from ivae_da.analysis.contrast.findings import DIRECTION
from ivae_da.analysis.contrast.nouns import counted, thing
from ivae_da.analysis.contrast.testing import ALPHA, PERMUTATIONS
from ivae_da.analysis.contrast.words import called, units_of
from ivae_da.analysis.kinds import FITTED, Kinds, kept_kinds
from ivae_da.errors import in_prose
from ivae_da.identify.clustering import REPEATS, VALLEY
from ivae_da.models import latents
from ivae_da.models.describing import History
from ivae_da.models.latents import HIGH, MEASURED
from ivae_da.report.references import REFERENCES
from ivae_da.settings import NONE
from ivae_da.store import BaseRun
from ivae_da.store.record import RunRecord

STATUSES = {
    latents.IDENTIFIED: "passed a test of being fixed by the data, on held-out items",
    latents.REPRODUCES: f"repeated at a correlation of {HIGH} or more in models of disjoint data",
    latents.ON_AVERAGE: "followed a known change only on average",
    latents.FAILS: "failed to follow the known change that it was tied to",
    latents.MIXES: "could not be told from the others one by one",
    latents.UNTESTED: "remained untested",
    latents.INACTIVE: "carried nothing",
}
TOLD = (  # the settings that the prose gives
    "model seed policy latents kinds axes device steps minutes batch_size learning_rate architecture width likelihood "
    "backbone backbone_size backbone_sha256 ignore within"
)


def methods_text(run: BaseRun, contrast: Contrast | None) -> str:
    noun = contrast.noun if contrast and contrast.is_familywise else "images" if run.model.is_images else "items"
    kinds, model = kept_kinds(run), run.model.describe(history_of(run))
    parts = [_data(run, noun), model, _outcome(run), _kinds(kinds, noun) if kinds else ()]
    text = " ".join(filter(None, (each for part in [*parts, _contrast(contrast) if contrast else ()] for each in part)))
    return "\n".join([text, "", "References", *sorted(entry for key, entry in REFERENCES.items() if key in text)])


def items_of(record: RunRecord) -> str:
    if len(shape := record.preprocessing.shape) == 1:
        return f"vectors of {shape[0]} values"
    is_colour = shape[0] == 3 and record.settings().get("colours", True)
    sort = "grey" if shape[0] == 1 else "colour" if is_colour else f"{shape[0]}-channel"
    return f"{sort} images of {shape[1]} x {shape[2]} pixels"


def history_of(run: BaseRun) -> History:
    record = run.record
    return History(run.steps, record.options.same, record.own, is_fine_tuned=bool(record.ancestors))


def _data(run: BaseRun, noun: str) -> Iterator[str]:
    record, outcome, options, counts = run.record, run.model.summary.outcome, run.record.options, run.record.counts
    software, items = f"ivae_da {record.version or ''}".strip(), f"{counts['items']:,} " if counts else ""
    yield f"We analysed {items}{items_of(record)} with {software}."
    yield from _pixels(record) if run.model.is_images else ()
    if options.exclude:
        yield f"Before training we excluded {format(counts['excluded'], ',') if counts else 'some'} of the {noun}."
    trained = f"{outcome.items:,} {noun}" if outcome and outcome.items else f"some of the {noun}"
    held = f"{counts['held_out']:,}" if counts else "others"
    whole = ""
    if groups := options.groups and Path(options.groups).name:
        each = f"of the {counted(counts['groups'], groups)}" if counts else thing(groups)
        whole = f", keeping each {each} on one side"
    yield f"The model was fitted to {trained}, and {held} were held out to test it{whole}."
    yield f"Those with the same {options.same} were taken as views of one thing." if options.same else ""
    columns = re.split(r"\s*,\s*", f"{options.same or ''},{record.settings().get('ignore') or ''}".lower())
    has_labels = run.model.condition == "label" or {"label", (options.label_column or "label").lower()} & {*columns}
    yield f"Labels were {'' if has_labels else 'not '}used in training."


def _pixels(record: RunRecord) -> Iterator[str]:
    options, read, reading = record.options, record.preprocessing, record.preprocessing.reading
    if options.stretch:
        yield "Each image was stretched to that size."
    elif reading.scale not in (None, 1):
        yield f"All were brought to that size at one scale, by a factor of {reading.scale:.3g}, and padded as needed."
    else:
        yield (
            "Smaller ones were padded to that size, and none was rescaled."
            if reading.mixed_sizes
            else "None was resized."
        )
    yield f"Their channels were {in_prose(reading.channels)}." if reading.channels else ""
    yield "All that lay outside each object's mask was removed." if options.masks not in (None, NONE) else ""
    if ranges := [f"{low:g} to {high:g}" for low, high in reading.channel_ranges or read.pixel_ranges.values()]:
        each = ", channel by channel" * bool(reading.channel_ranges)
        yield f"Pixel values of {in_prose(ranges)} were mapped to the range from 0 to 1{each}."


def _outcome(run: BaseRun) -> Iterator[str]:
    record, outcome, statuses = run.record, run.model.summary.outcome, Counter(run.latents.status)
    settings = record.settings()
    others = [name for name in record.chosen if name not in TOLD.split()] + ["split_seed"] * bool(
        settings["split_seed"]
    )
    changed = in_prose([f"{name.replace('_', ' ')} ({settings[name]})" for name in others if name in settings])
    but = f" but {changed}" * bool(changed)
    yield f"The seed was {settings['seed']}, and all other settings{but} were the defaults."
    if outcome and outcome.error is not None:
        yield (
            f"The held-out mean squared error through {outcome.count} latents was {outcome.error:.3g}, against "
            f"{outcome.pca_error:.3g} for as many principal components."
        )
    counts = [f"{statuses[status]} {words}" for status, words in STATUSES.items() if statuses[status]]
    yield f"Of the {statuses.total() - statuses[MEASURED]} learned latents, {'; '.join(counts)}."


def _kinds(kinds: Kinds, noun: str) -> Iterator[str]:
    found, trial = kinds.found, kinds.found.trial
    if found.count == 1 and found.was_given:
        return
    left_out = f", leaving out {len(kinds.excluded):,} excluded ones" * bool(kinds.excluded)
    further = in_prose(["size"] * kinds.size + ["position", "angle"] * kinds.pose)
    yield (
        f"To find kinds without labels, we clustered the latents{f', with {further},' * bool(further)} of up to "
        f"{FITTED:,} training {noun}{left_out}."
    )
    if not found.was_given:
        yield (
            f"We took the largest number of kinds on which two halves agreed for at least {REPEATS:.0%} of them, and "
            f"between which the density fell to {VALLEY:.0%} or less."
        )
    if found.count == 1:
        yield "No division passed."
        return
    shares = in_prose(
        [
            f"{share:.0%}{f' ({kinds.given_names.get(i)})' * (i in kinds.given_names)}"
            for i, share in enumerate(kinds.shares)
        ]
    )
    agreed = f", and two halves agreed for {trial.repeats:.0%}" if trial else ""
    start = "We asked for" if found.was_given else "That gave"
    yield f"{start} {found.count} kinds, which held {shares} of them{agreed}."


def _contrast(made: Contrast) -> Iterator[str]:
    sizes = in_prose([f"{count:,} with {called(made, level)}" for level, count in zip(made.levels, made.group_units)])
    sizes = (
        f" ({sizes})"
        if made.doses is None
        else f", along {len(made.levels)} doses from {made.levels[0]} to {made.levels[-1]}"
    )
    items = f"{len(made.basis.rows):,} {made.noun} from " if made.basis and made.unit else ""
    batches = f", in {counted(made.batches[0], made.batch)}" if made.batch else ""
    excluded = f"After excluding {made.excluded:,} {made.noun}, we" if made.excluded else "We"
    yield f"{excluded} compared {items}{units_of(made, made.unit_count)} by {made.by}{sizes}{batches}."
    yield (
        f"Values were averaged within each {thing(made.unit)}, which was the unit of analysis."
        if made.unit
        else "Each was taken as independent."
    )
    yield f"Groups were compared within each {thing(made.unit or '')}." * made.is_paired
    yield "We tested the kinds' shares, and also compared the latents within kinds." * bool(
        made.within and not made.only
    )
    yield "Latents were also compared within kinds." * bool(made.within and made.only)
    yield f"The values of {made.by} were tested as groups, and trends were then fitted to those." * bool(made.trends)
    yield made.unmeasured
    yield made.scope
    levels = f", with a level for each {thing(made.batch)}" if made.batch else ""
    yield (
        f"Effects were estimated by weighted least squares{levels}, "
        "and standard errors were the larger of a pooled and a cluster-robust one (Bell and McCaffrey, 2002)."
    )
    if made.is_familywise:
        yield (
            f"Two-sided tests were corrected by Bonferroni's rule, with the level of {ALPHA} divided equally between "
            "the shares, the latents with physical units and the others. A latent whose difference was explained by an "
            "earlier finding was counted with that. Intervals are 95% and uncorrected."
        )
    else:
        yield f"The false discovery rate was held at {ALPHA} (Benjamini and Hochberg, 1995)."
    if any(each.about == DIRECTION and len(each.latents) > 1 for each in made.findings):
        yield "The remaining latents that differed were summed along the line between the groups' means."
    if not math.isnan(made.p):
        yield f"A joint test of all values, with up to {PERMUTATIONS} permutations of the units, gave p = {made.p:.2g}."
    yield made.erased
