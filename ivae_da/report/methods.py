"""Write the methods for a paper, in prose, from what the run stores and nothing else.

Each private function yields the sentences on one subject. Empty sentences are dropped.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ivae_da.analysis.contrast import Contrast
from ivae_da.analysis.contrast.findings import DIRECTION
from ivae_da.analysis.contrast.nouns import count_in_words, noun_of
from ivae_da.analysis.contrast.testing import ALPHA
from ivae_da.analysis.contrast.words import group_name, units_of
from ivae_da.analysis.drawn import kept_decoder
from ivae_da.analysis.kinds import LABELLING, MERGING, Kinds, kept_kinds
from ivae_da.analysis.maps import MapSize
from ivae_da.analysis.outliers import DAMAGE_REASONS
from ivae_da.analysis.signals import FLAGGED
from ivae_da.errors import in_prose
from ivae_da.models import status
from ivae_da.models.describing import History
from ivae_da.report.references import REFERENCES
from ivae_da.settings import NONE
from ivae_da.store import BaseRun
from ivae_da.store.record import RunRecord

STATUSES = {  # each follows a count of latents
    status.IDENTIFIED: "passed a test of being fixed by the data, on held-out items",
    status.REPRODUCES: f"repeated at a correlation of {status.HIGH} or more in models of disjoint data",
    status.ON_AVERAGE: "followed a known change only on average",
    status.FAILS: "failed to follow the known change that it was tied to",
    status.MIXES: "did not repeat one by one, or could not be told apart",
    status.UNTESTED: "remained untested",
    status.INACTIVE: "varied little more than noise",
}
# The settings that the prose gives anyway. Any other that the user chose is listed at the end.
DESCRIBED_SETTINGS = {
    *("model", "seed", "policy", "latents", "kinds", "axes", "architecture", "width", "likelihood"),
    *("device", "steps", "minutes", "batch_size", "learning_rate"),
    *("backbone", "backbone_size", "backbone_sha256", "ignore", "within"),
}


def methods_text(run: BaseRun, contrast: Contrast | None, map_size: MapSize | None) -> str:
    """Return a paragraph on each subject that the run has something to say of, followed by the works that they cite."""
    noun = "images" if run.model.is_images else "items"
    if contrast and contrast.is_familywise:
        noun = contrast.noun
    kinds = kept_kinds(run)
    subjects = {
        "Data": _data(run, noun),
        "Model": [*run.model.describe(history_of(run)), *_outcome(run), *_decoder(run)],
        "Measurements": run.model.describe_measuring(),
        "Kinds (clusters)": _kinds(kinds, noun) if kinds else [],
        "Map": _map(map_size, noun) if map_size else [],
        "Statistics": [*_design(contrast), *_statistics(contrast)] if contrast else [],
    }
    paragraphs = {title: " ".join(filter(None, sentences)) for title, sentences in subjects.items()}
    text = "\n\n".join(f"{title}. {paragraph}" for title, paragraph in paragraphs.items() if paragraph)
    cited = sorted(entry for citation, entry in REFERENCES.items() if citation in text)
    return "\n".join([text, "", "References", *cited])


def items_of(record: RunRecord) -> str:
    """Say what a run's items are, as in "grey images of 28 x 28 pixels"."""
    shape = record.preprocessing.shape
    if len(shape) == 1:
        return f"vectors of {shape[0]} values"
    channels, height, width = shape
    if channels == 1:
        adjective = "grey"
    elif channels == 3 and record.settings().get("colours", True):
        adjective = "colour"
    else:
        adjective = f"{channels}-channel"
    return f"{adjective} images of {height} x {width} pixels"


def history_of(run: BaseRun) -> History:
    """Return what a model must be told about its run in order to describe itself."""
    record = run.record
    return History(run.steps, record.options.same, record.own, is_fine_tuned=bool(record.ancestors))


def _data(run: BaseRun, noun: str) -> Iterator[str]:
    """Describe the items, how they were split, and whether labels were used."""
    record = run.record
    options, counts = record.options, record.counts
    software = f"ivae_da {record.version or ''}".strip()
    how_many = f"{counts['items']:,} " if counts else ""
    yield f"We analysed {how_many}{items_of(record)} with {software}."
    if run.model.is_images:
        yield from _pixels(record)
    if options.exclude:
        excluded = f"{counts['excluded']:,}" if counts else "some"
        yield f"Before training we excluded {excluded} of the {noun}. {_why_excluded(record.excluded_for)}"
    yield _split(run, noun)
    if options.same:
        yield f"Those with the same {options.same} were taken as views of one identity."
    yield "Labels were used in training." if _uses_labels(run) else "Labels were not used in training."


def _split(run: BaseRun, noun: str) -> str:
    """Say how many items were trained on and held out, and which groups were kept whole."""
    outcome, counts = run.model.summary.outcome, run.record.counts
    trained = f"{outcome.items:,} {noun}" if outcome and outcome.items else f"some of the {noun}"
    held_out = f"{counts['held_out']:,}" if counts else "others"
    sentence = f"The model was fitted to {trained}, and {held_out} were held out to test it"
    column = Path(run.record.options.groups or "").name
    if not column:
        return f"{sentence}."
    groups = f"of the {count_in_words(counts['groups'], column)}" if counts else noun_of(column)
    return f"{sentence}, keeping each {groups} on one side."


def _uses_labels(run: BaseRun) -> bool:
    """Tell whether the prior saw the labels, or whether `--same` or `--ignore` named their column."""
    options = run.record.options
    named = f"{options.same or ''},{run.record.settings().get('ignore') or ''}".lower()
    label_columns = {"label", (options.label_column or "label").lower()}
    return run.model.condition == "label" or not label_columns.isdisjoint(re.split(r"\s*,\s*", named))


def _pixels(record: RunRecord) -> Iterator[str]:
    """Describe how the images were sized, masked and scaled."""
    options, reading = record.options, record.preprocessing.reading
    if options.stretch:
        yield "Each image was stretched to that size."
    elif reading.scale not in (None, 1):
        yield f"All were brought to that size at one scale, by a factor of {reading.scale:.3g}, and padded as needed."
    elif reading.mixed_sizes:
        yield "Smaller ones were padded to that size, and none was rescaled."
    else:
        yield "None was resized."
    if reading.channels:
        yield f"Their channels were {in_prose(reading.channels)}."
    if options.masks not in (None, NONE):
        yield "All that lay outside each object's mask was removed."
    ranges = [
        f"{low:g} to {high:g}" for low, high in reading.channel_ranges or record.preprocessing.pixel_ranges.values()
    ]
    if ranges:
        how = ", channel by channel" if reading.channel_ranges else ""
        yield f"Pixel values of {in_prose(ranges)} were mapped to the range from 0 to 1{how}."


def _outcome(run: BaseRun) -> Iterator[str]:
    """Give the remaining settings, the held-out error, and how many latents have each status."""
    settings = run.record.settings()
    others = [name for name in run.record.chosen if name not in DESCRIBED_SETTINGS]
    if settings["split_seed"]:
        others.append("split_seed")
    changed = in_prose([f"{name.replace('_', ' ')} ({settings[name]})" for name in others if name in settings])
    exceptions = f" but {changed}" if changed else ""
    yield f"The seed was {settings['seed']}, and all other settings{exceptions} were the defaults."

    outcome = run.model.summary.outcome
    if outcome and outcome.error is not None:
        yield (
            f"The held-out mean squared error through {outcome.count} latents was {outcome.error:.3g}, against "
            f"{outcome.pca_error:.3g} for as many principal components."
        )

    counts = Counter(run.latents.status)
    clauses = [f"{counts[name]} {words}" for name, words in STATUSES.items() if counts[name]]
    yield f"Of the {counts.total() - counts[status.MEASURED]} learned latents, {'; '.join(clauses)}."


def _kinds(kinds: Kinds, noun: str) -> Iterator[str]:
    """Describe how the kinds were found, and their shares."""
    found = kinds.found
    if found.count == 1 and found.was_given:
        return
    if kinds.made_by == LABELLING:
        yield (
            f"We named a few of the {noun}, labelled the rest by logistic regression on latents that were smoothed "
            f"among neighbours, and fitted a kind to each label: {in_prose(kinds.names)}."
        )
        return
    aspects = ["size"] * kinds.size + ["position", "angle"] * kinds.pose
    clustered = f"the latents, with {in_prose(aspects)}," if aspects else "the latents"
    count = f"{kinds.fitted:,}" if kinds.fitted else "the"
    left_out = f", leaving out {len(kinds.excluded):,} excluded ones" if kinds.excluded else ""
    yield f"To find kinds without labels, we clustered {clustered} of {count} training {noun}{left_out}."
    if found.scores:
        yield (
            "We tried several numbers of clusters, with k-means and with spectral clustering. We took the division "
            "with the highest silhouette (Rousseeuw, 1987), less a penalty for separating nearest neighbours."
        )
    elif found.trials:
        yield "We used k-means, or spectral clustering where that separated far fewer nearest neighbours."
    if found.count == 1:
        yield "The density did not dip between any parts of them."
        return
    yield f"A Gaussian mixture was then fitted to the clusters, and each of the {noun} got its most probable kind."
    start = "We asked for" if found.was_given else "That gave"
    if kinds.made_by == MERGING:
        start = "We merged some by eye, which left"
    yield f"{start} {found.count} kinds{f' ({in_prose(kinds.names)})' if kinds.given_names else ''}."
    if found.trial:
        yield f"Clusterings of two separate halves of the {noun} agreed on {found.trial.repeats:.0%} of them."


def _decoder(run: BaseRun) -> Iterator[str]:
    """Describe the decoder from `train-decoder`, if there is one."""
    if decoder := kept_decoder(run):
        yield (
            "Drawn pictures came from a conditional flow, trained afterwards by flow matching (Lipman et al., 2023) "
            f"for {decoder.steps:,} steps of {decoder.settings.batch_size} images, with the latents frozen."
        )


def _map(size: MapSize, noun: str) -> Iterator[str]:
    """Describe how the map was made."""
    if size.embedded == 0:
        yield f"The map of {size.items:,} {noun} shows their latents themselves."
    else:
        yield f"We mapped the latents of {size.items:,} {noun} by t-SNE (van der Maaten and Hinton, 2008)."
    if size.embedded and size.embedded < size.items:
        yield f"It placed {size.embedded:,} random ones, and each of the others was put among its neighbours."
    yield "The map was only for looking: no kind and no test was computed on it."


def _why_excluded(counts: dict[str, int]) -> str:
    """Say why items were excluded, from the count of each reason. The words of the user's own reasons stay private."""
    if not counts or not counts.keys() <= set(DAMAGE_REASONS):
        return "They were named in a list that we supplied."
    reasons = in_prose([f"{count:,} {reason}" for reason, count in counts.items()])
    return (
        f"They were flagged as damaged ({reasons}), since a measure of image quality lay {FLAGGED} or more robust "
        "standard deviations from that of the typical image."
    )


def _design(contrast: Contrast) -> Iterator[str]:
    """Describe what a contrast compared, and in which units."""
    if contrast.doses is None:
        sizes = zip(contrast.levels, contrast.group_units)
        groups = f" ({in_prose([f'{count:,} with {group_name(contrast, level)}' for level, count in sizes])})"
    else:
        groups = f", along {len(contrast.levels)} doses from {contrast.levels[0]} to {contrast.levels[-1]}"
    if contrast.excluded:
        yield f"We excluded {contrast.excluded:,} {contrast.noun}. {_why_excluded(contrast.excluded_for)}"
    items = f"{len(contrast.basis.rows):,} {contrast.noun} from " if contrast.basis and contrast.unit else ""
    batches = f", in {count_in_words(contrast.batches[0], contrast.batch)}" if contrast.batch else ""
    yield f"We compared {items}{units_of(contrast, contrast.unit_count)} by {contrast.by}{groups}{batches}."

    if contrast.unit:
        yield f"Values were averaged within each {noun_of(contrast.unit)}, which was the unit of analysis."
    else:
        yield "Each was taken as independent."
    if contrast.is_paired:
        yield f"Groups were compared within each {noun_of(contrast.unit or '')}."
    if contrast.within and contrast.only:
        yield "Latents were also compared within kinds."
    elif contrast.within:
        yield "We tested the kinds' shares, and also compared the latents within kinds."
    if contrast.trends:
        yield f"The values of {contrast.by} were tested as groups, and trends were then fitted to those."
    yield contrast.unmeasured
    yield contrast.scope


def _statistics(contrast: Contrast) -> Iterator[str]:
    """Describe how a contrast estimated and tested its effects."""
    levels = f", with a level for each {noun_of(contrast.batch)}" if contrast.batch else ""
    yield (
        f"Effects were estimated by weighted least squares{levels}, "
        "and standard errors were the larger of a pooled and a cluster-robust one (Bell and McCaffrey, 2002)."
    )
    if contrast.is_familywise:
        yield (
            f"Two-sided tests were corrected by Bonferroni's rule, with the level of {ALPHA} divided equally between "
            "the kinds' shares, the measurements and the other latents. A difference that a larger one explained was "
            "not reported by itself. Intervals are 95% and uncorrected."
        )
    else:
        yield f"The false discovery rate was held at {ALPHA} (Benjamini and Hochberg, 1995)."
    if any(finding.about == DIRECTION and len(finding.latents) > 1 for finding in contrast.findings):
        yield "The remaining latents that differed were summed along the line between the groups' means."
    if not math.isnan(contrast.p):
        yield (f"A joint test of all values, by random permutations of the units, gave p = {contrast.p:.2g}.")
    yield contrast.erased
