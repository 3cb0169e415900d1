"""Score finished runs, each beside PCA with the same rows, latents and blur; and the agreement between them."""

from itertools import combinations

import ivae_da
from experiments import ablations as ablations  # importing it lets runs of the model no-pairs open
from experiments.common import arguments, print_results, print_table
from ivae_da.comparison.scores import Coder, Scorer
from ivae_da.data.dataset import Dataset
from ivae_da.identify import mcc

COMPARED_LATENTS = 20  # between two runs


def pca_beside(run: ivae_da.Run, data: Dataset) -> Coder:
    """Return PCA with the run's training rows and number of latents, in axes that are fitted with the run's blur."""
    settings = run.settings
    if settings["part"]:
        data = data.part(settings["part"], settings["split_seed"])
    return Coder.pca(data, settings["latents"]).with_our_axes(data, settings["axes_blur"])


def report(runs: dict[str, ivae_da.Run], data: Dataset, scorer: Scorer) -> None:
    """Print the scores of each run and of its PCA, and the agreement of every two runs and of every two PCAs."""
    ours = {name: Coder.of(run) for name, run in runs.items()}
    theirs = {f"PCA beside {name}": pca_beside(run, data) for name, run in runs.items()}
    print_results("Run", {name: scorer(coder) for name, coder in (ours | theirs).items()})
    rows = []
    for group in (ours, theirs):
        latents = {name: coder.latents(scorer.items)[:, :COMPARED_LATENTS] for name, coder in group.items()}
        for first, second in combinations(group, 2):
            agreement = mcc(latents[first], latents[second])
            rows.append([f"{first} and {second}", agreement.strong, agreement.weak])
    if rows:
        print_table(["Runs", "strong MCC", "weak MCC"], rows)


def main() -> None:
    """Report on the runs as they are, or with their axes fitted again."""
    parser = arguments(__doc__, "judges")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="for stability, two runs with --part 1/2 and 2/2")
    parser.add_argument("--data", help="the training data (default: the first run's own)")
    parser.add_argument("--scored-on", help="score on all of this data, in place of the held-out rows")
    parser.add_argument("--axes", help="refit the axes by this method")
    parser.add_argument("--blurs", nargs="+", type=float, help="refit the axes with each of these, in pixels")
    args = parser.parse_args()
    runs = {name: ivae_da.load(name) for name in args.runs}
    first = runs[args.runs[0]]
    data = first.read(args.data)
    scorer = Scorer(data, args.out, first.read(args.scored_on) if args.scored_on else None)
    for pixels in args.blurs or [None]:
        blur = None
        if pixels is not None:
            blur = pixels / min(data.shape[1:])
            print(f"With a blur of {pixels:g} pixels\n")
        if args.axes or args.blurs:
            runs = {name: run.refit_axes(args.axes, blur=blur, data=data) for name, run in runs.items()}
        report(runs, data, scorer)
