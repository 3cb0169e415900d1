"""A paragraph for a paper, from what the run stores and nothing else."""

import math
from collections import Counter
from collections.abc import Mapping

from ivae_da.analysis.contrast import ALPHA, PERMUTATIONS
from ivae_da.runs.trained import Trained
from ivae_da.settings.data import NONE
from ivae_da.studies.contrast import Contrast
from ivae_da.studies.kinds import kinds_in_words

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
    "Bell and McCaffrey, 2002": (
        "Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear regression with "
        "multi-stage samples. Survey Methodology 28, 169-181."
    ),
    "Benjamini and Hochberg, 1995": (
        "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate: a practical and powerful "
        "approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300."
    ),
}
AUTOENCODER = "variational autoencoder (Kingma and Welling, 2014)"
POSED = (
    f"a {AUTOENCODER} whose prior is conditioned on the clean image and the augmentation's parameters (Khemakhem et "
    "al., 2020), and whose decoder ends in the augmentation's own warp"
)
DESCRIPTIONS = {
    "vae": f"a {AUTOENCODER}",
    "flow": "a volume-preserving flow (Sorrenson et al., 2020)",
    "equivariant": POSED,
    "shape": f"{POSED} and a smooth deformation",
    "beta-vae": "a beta-VAE (Higgins et al., 2017)",
    "beta-tcvae": "a beta-TCVAE (Chen et al., 2018)",
}


def methods_text(trained: Trained, statuses: Mapping[str, int], disjoint: bool, contrast: Contrast | None) -> str:
    """`statuses` counts the last check's latents, and `contrast` is the one that the run keeps."""
    text = " ".join(
        filter(
            None,
            [_data(trained), _training(trained), _results(trained, statuses, disjoint), _contrast(contrast)],
        )
    )
    return "\n".join([text, "", "References", *sorted(entry for key, entry in REFERENCES.items() if key in text)])


def _data(trained: Trained) -> str:
    record, outcome = trained.record, trained.summary.outcome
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
    return (
        f"{words} Further items were held out{', in whole groups' if options.groups else ''}. Labels were "
        f"{'' if trained.builder.condition == 'label' else 'not '}used in training."
    )


def _training(trained: Trained) -> str:
    config, roles = trained.record.config, Counter(trained.representation.roles)
    model = DESCRIPTIONS.get(config.model, config.model)
    if config.model in ("vae", "flow") and trained.builder.condition != "none":
        model += (
            f" with a prior conditioned on the {'label' if trained.builder.condition == 'label' else 'clean item'} "
            "(Khemakhem et al., 2020)"
        )
    parts = (
        f" ({', '.join(f'{roles[role]} of {role}' for role in ('pose', 'shape', 'content') if roles[role])})"
        if len(roles) > 1
        else ""
    )
    views = f'Views were drawn from the policy "{trained.builder.policy.text}". ' if config.policy != "none" else ""
    length = f"{config.minutes:g} minutes" if trained.steps is None else f"{trained.steps:,} steps"
    return (
        f"The model was {model}. It had {config.latents} latents{parts}, {config.architecture} networks of width "
        f"{config.width} and a {config.likelihood.capitalize()} likelihood. {views}"
        f"It was trained for {length} in batches of {config.batch_size} by AdamW (Loshchilov and Hutter, 2019), at a "
        f"peak learning rate of {config.learning_rate:g} and with seed {config.seed}. "
        f"Latents are reported in {config.axes} axes."
    )


def _results(trained: Trained, statuses: Mapping[str, int], disjoint: bool) -> str:
    outcome, words = trained.summary.outcome, []
    if outcome:
        words.append(
            f"The held-out mean squared error through {outcome.count} latents was {outcome.error:.3g}, against "
            f"{outcome.pca_error:.3g} for as many principal components."
        )
    if statuses:
        words.append(
            f"Of {sum(statuses.values())} latents checked, {statuses.get('identified', 0)} were identified by "
            "held-out pairs."
        )
    if disjoint:
        words.append(
            f"Of the others, {statuses.get('reproduces', 0)} were reproduced with a correlation of 0.9 or more by "
            "models trained on disjoint data."
        )
    else:
        words.append("Reproducibility on disjoint data was not tested.")
    if trained.kinds:
        words.append(f"The latents were clustered without labels. {kinds_in_words(trained.kinds)}")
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
    return " ".join([*words, made.scope]).strip()
