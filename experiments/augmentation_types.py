"""Train on each of the paper's 7 augmentation types alone, on a short budget."""

import ivae_da
from experiments.common import arguments, cached, dot_plot, print_table
from experiments.scores import NAMES
from ivae_da.augment.grammar import PAPER_TYPES
from ivae_da.comparison.coders import Coder
from ivae_da.comparison.scores import Scorer

POLICIES = {" + ".join(term.partition("=")[0] for term in text.split(",")): text for text in PAPER_TYPES}
POLICIES |= {"all 7 (paper)": "paper", "none": "none"}


def main() -> None:
    parser = arguments(__doc__, "augmentation-types")
    parser.add_argument("--data", default="emnist-digits")
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args()
    data = ivae_da.load_data(args.data)
    score = Scorer(data, args.out.parent / "judges")

    def measure(policy: str) -> dict[str, float]:
        run = ivae_da.fit(data, policy=policy, steps=args.steps, quiet=True)
        scores = score(Coder.of(run))
        return {**{name: scores[name] for name in NAMES}, "informative": int(run.informative.sum())}

    tag = f"{data.fingerprint[:8]}-{args.steps}"
    results = {name: cached(args.out, f"{name}-{tag}", measure, policy) for name, policy in POLICIES.items()}
    print_table(
        ["Policy", *NAMES, "informative latents"], [[name, *result.values()] for name, result in results.items()]
    )
    series = {name: [[result[name]] for result in results.values()] for name in NAMES}
    dot_plot(series, [name.replace(" + ", "\n+ ") for name in results], "score", args.out / "augmentation-types.png")


if __name__ == "__main__":
    main()
