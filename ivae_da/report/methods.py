"""A paragraph for a paper, from what the run stores and nothing else."""

import math
import re
from collections import Counter

from ivae_da.analysis.contrast import Contrast
from ivae_da.analysis.contrast.testing import ALPHA, PERMUTATIONS
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.files import shown
from ivae_da.models.base import Model
from ivae_da.models.latents import ASKED, CONTENT, MEASURED, POSE, SHAPE, WITHIN
from ivae_da.models.shape import ShapeVAE
from ivae_da.settings import NONE, OWN_BACKBONE, PIXELS, FeatureSettings
from ivae_da.store import BaseRun
from ivae_da.trust.findings import Check

REFERENCES = {
    "Kingma and Welling, 2014": "Kingma, D. P. and Welling, M. (2014). Auto-encoding variational Bayes. ICLR.",
    "Khemakhem et al., 2020": (
        "Khemakhem, I., Kingma, D. P., Monti, R. P. and Hyvärinen, A. (2020). Variational autoencoders and "
        "nonlinear ICA: a unifying framework. AISTATS."
    ),
    "Sorrenson et al., 2020": (
        "Sorrenson, P., Rother, C. and Köthe, U. (2020). Disentanglement by nonlinear ICA with general "
        "incompressible-flow networks (GIN). ICLR."
    ),
    "Higgins et al., 2017": (
        "Higgins, I. et al. (2017). beta-VAE: learning basic visual concepts with a constrained variational "
        "framework. ICLR."
    ),
    "Chen et al., 2018": (
        "Chen, R. T. Q., Li, X., Grosse, R. and Duvenaud, D. (2018). Isolating sources of disentanglement in "
        "variational autoencoders. NeurIPS."
    ),
    "Loshchilov and Hutter, 2019": "Loshchilov, I. and Hutter, F. (2019). Decoupled weight decay regularization. ICLR.",
    "Oquab et al., 2024": (
        "Oquab, M. et al. (2024). DINOv2: learning robust visual features without supervision. Transactions on Machine "
        "Learning Research."
    ),
    "Wightman, 2019": "Wightman, R. (2019). PyTorch Image Models. doi:10.5281/zenodo.4414861.",
    "van der Walt et al., 2014": (
        "van der Walt, S. et al. (2014). scikit-image: image processing in Python. PeerJ 2, e453."
    ),
    "Bell and McCaffrey, 2002": (
        "Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear regression with "
        "multi-stage samples. Survey Methodology 28, 169-181."
    ),
    "Benjamini and Hochberg, 1995": (
        "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate: a practical and powerful "
        "approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300."
    ),
}


def methods_text(run: BaseRun, check: Check | None, contrast: Contrast | None) -> str:
    """`check` and `contrast` are those that the run keeps of its own data."""
    text = " ".join(filter(None, [_data(run), _training(run), _results(run, check), _contrast(contrast)]))
    return "\n".join([text, "", "References", *sorted(entry for key, entry in REFERENCES.items() if key in text)])


def _data(run: BaseRun) -> str:
    record, outcome = run.record, run.model.summary.outcome
    shape, options = record.preprocessing.shape, record.options
    items = (
        f"vectors of {shape[0]} values"
        if len(shape) == 1
        else f"{shape[0]}-channel images of {shape[1]} x {shape[2]} pixels"
    )
    software = f"ivae_da {record.version}" if record.version else "ivae_da"
    words = (
        f"Latent factors were learned with {software} from "
        f"{f'{outcome.items:,} ' if outcome and outcome.items else ''}{items}"
    )
    words += ", masked to the object" if options.masks not in (None, NONE) else ""
    words += ", after excluding listed items." if options.exclude else "."
    columns = re.split(r"\s*,\s*", f"{options.same or ''},{record.settings().get('ignore') or ''}".lower())
    has_labels = run.model.condition == "label" or bool(
        {"label", (options.label_column or "label").lower()} & {*columns}
    )
    words += f" Items with the same {options.same} were taken as views of one thing." if options.same else ""
    return (
        f"{words} Further items were held out{', in whole groups' if options.groups else ''}. Labels were "
        f"{'' if has_labels else 'not '}used in training."
    )


def budget(run: BaseRun) -> str:
    return f"{run.record.settings()['minutes']:g} minutes" if run.steps is None else f"{run.steps:,} steps"


def _closed_form(run: BaseRun, config: FeatureSettings) -> str:
    turn = "rigidly" if run.record.options.same else "obliquely"
    source = {PIXELS: "the pixels", OWN_BACKBONE: "those of the authors' own network"}.get(
        config.backbone, f"those of timm's {shown(config.backbone)} (Wightman, 2019)"
    )
    source += ", which is DINOv2 (Oquab et al., 2024)" if "dinov2" in config.backbone else ""
    source += f", with weights of SHA-256 {config.backbone_sha256}" if config.backbone_sha256 else ""
    words = [
        f"The model was {run.model.method} (Khemakhem et al., 2020).",
        f"The features were {source}, at {config.backbone_size} pixels.",
        f'Views were drawn from the policy "{config.policy}", with seed {config.seed}.' * (config.policy != NONE),
        f"The {config.latents} latents of content solved the generalised eigenproblem of the covariance between items "
        f"against that within pairs{'' if run.record.options.same else ', with nearest neighbours as further pairs'}.",
        f"Differences between the means of each {config.ignore} were dropped too." * bool(config.ignore),
        f"Axes whose eigenvalues did not stand apart were rotated {turn}, by their skewness."
        * (config.axes == "pairs"),
        f"{config.within} further latents held what varied within a thing." * bool(config.within),
        f"{(run.latents.role == MEASURED).sum()} plain measurements stood beside them"
        f"{', with shapes from scikit-image (van der Walt et al., 2014)' * (config.outline != NONE)}.",
    ]
    return " ".join(filter(None, words))


def _training(run: BaseRun) -> str:
    config, model, counts = run.record.config, run.model, Counter(run.latents.role)
    if isinstance(config, FeatureSettings):
        return _closed_form(run, config)
    roles = ", ".join(f"{counts[role]} of {role}" for role in (POSE, SHAPE, CONTENT, WITHIN) if counts[role])
    views = f'Views were drawn from the policy "{model.policy.text}". ' if config.policy != "none" else ""
    networks = (
        f", {config.architecture} networks of width {config.width} and a {config.likelihood.capitalize()} likelihood"
    )
    own = f"These parts were the authors' own: {', '.join(run.record.own)}. " if run.record.own else ""
    count = (run.latents.origin == ASKED).sum()
    asked = f"; {count} of them were asked for, and the others found in the data" * bool(count)
    return (
        f"The model was {model.method}. It had {config.latents} latents{f' ({roles})' * (len(counts) > 1)}"
        f"{networks * ('decoder' in model.parts)}. {own}{views}"
        f"It was trained for {budget(run)} in batches of {config.batch_size} by AdamW "
        f"(Loshchilov and Hutter, 2019), at a peak learning rate of {config.learning_rate:g} and with seed "
        f"{config.seed}. "
        f"{_finishing(model)}Latents are reported in {config.axes} axes{asked}."
    )


def _finishing(model: Model) -> str:
    if not isinstance(model, ShapeVAE) or not model.units.is_fitted:
        return ""
    words = "Each deformation was then refined by Gauss-Newton steps against its kind's mean image. "
    return words * model.atlas.is_fitted + "The pose was calibrated on views of the training images. "


def _results(run: BaseRun, check: Check | None) -> str:
    statuses = Counter(latent.status for latent in check.latents) if check and check.summary else Counter()
    if not statuses and (verdicts := run.model.summary.verdicts):
        statuses = Counter(run.latents.status[: len(verdicts)])
    del statuses[MEASURED]
    outcome, words = run.model.summary.outcome, []
    if outcome and outcome.error is not None:
        words.append(
            f"The held-out mean squared error through {outcome.count} latents was {outcome.error:.3g}, against "
            f"{outcome.pca_error:.3g} for as many principal components."
        )
    if statuses:
        words.append(
            f"Of {sum(statuses.values())} latents checked, held-out items identified {statuses['identified']}."
        )
    if (check and check.disjoint) or any(each.repeats is not None for each in run.model.summary.verdicts):
        words.append(
            f"Of the others, {statuses['reproduces']} were reproduced with a correlation of 0.9 or more by "
            "models trained on disjoint data."
        )
    else:
        words.append("Reproducibility on disjoint data was not tested.")
    if kinds := kept_kinds(run):
        words.append(f"The latents were clustered without labels. {kinds}")
    return " ".join(words)


def _contrast(made: Contrast | None) -> str:
    if made is None:
        return ""
    units = f"averaged within each {made.unit} and" if made.unit else "taken as independent between items and"
    words = [
        f"After {made.excluded:,} items were excluded, latents" if made.excluded else "Latents",
        f"were {units} compared by {made.by}{', paired within units,' if made.is_paired else ''} by weighted least",
        f"squares{f', with {made.batch} as a covariate' if made.batch else ''}. Standard errors were the larger of a",
        "pooled and a cluster-robust one (Bell and McCaffrey, 2002), and the false discovery rate was controlled",
        f"(Benjamini and Hochberg, 1995). {made.sentences()[0]}",
    ]
    if not math.isnan(made.p):
        words.append(f"The overall test, with up to {PERMUTATIONS} permutations, gave p = {made.p:.2g}.")
        words.append(f"{len(made.found)} of {len(made.effects)} effects had q under {ALPHA}.")
    if made.found:
        words.append(f"The largest, in standard deviations, was {made.in_words(made.found[0])}.")
    return " ".join([*words, *filter(None, [made.erased]), made.scope]).strip()
