"""Our models, their baselines and GIN, with equal training time and the same axes. Needs the benchmark extra."""

import time

import ivae_da
from experiments import peer
from experiments.common import arguments, cached, print_table
from experiments.scores import NAMES, Scorer, pca_beside, with_our_axes
from ivae_da.data import Dataset

METHODS = {"VAE": {"model": "vae"}, "flow": {"model": "flow"}, "VAE, unconditioned": {"condition": "none"}}


def gin(data: Dataset, minutes: float, score: Scorer, ours: ivae_da.Run) -> dict[str, dict[str, float]]:
    model, started = peer.Peer(data), time.monotonic()
    while time.monotonic() - started < 60 * minutes:
        model.step()
    fitted = with_our_axes(model.encode, model.decode, data, ours.settings["latents"], ours.settings["axes_blur"])
    return {"GIN with labels, its own axes": score(model.encode, model.decode), "GIN with labels": score(*fitted)}


def main() -> None:
    parser = arguments(__doc__, "benchmark")
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--minutes", type=float, default=1.0)
    args = parser.parse_args()
    data = ivae_da.load_data(args.data)
    score, tag = Scorer(data, args.out.parent / "judges"), f"{data.fingerprint[:8]}-{args.minutes:g}"

    def measure(method: str) -> dict[str, float]:
        run = ivae_da.fit(data, minutes=args.minutes, quiet=True, **METHODS[method])  # type: ignore[arg-type]
        return score(run.encode, run.decode)

    results = {method: cached(args.out, f"{method}-{tag}", measure, method) for method in METHODS}
    defaults = ivae_da.fit(data, steps=0, quiet=True)
    results |= cached(args.out, f"GIN-{tag}", gin, data, args.minutes, score, defaults)
    results["PCA"] = score(*pca_beside(defaults, data))
    print_table(["Method", *NAMES], [[method, *scores.values()] for method, scores in results.items()])


if __name__ == "__main__":
    main()
