"""Our models, their baselines and GIN, with equal training time and the same axes. Needs the benchmark extra."""

import time

import ivae_da
from experiments import peer
from experiments.common import arguments, cached, print_table
from experiments.scores import NAMES, pca_beside
from ivae_da.comparison.coders import Coder, training_items
from ivae_da.comparison.scores import Scorer
from ivae_da.data import Dataset

METHODS = {"VAE": {"model": "vae"}, "flow": {"model": "flow"}, "VAE, unconditioned": {"condition": "none"}}


def gin(data: Dataset, minutes: float, score: Scorer, ours: ivae_da.Run) -> dict[str, dict[str, float]]:
    model, started = peer.Peer(data), time.monotonic()
    while time.monotonic() - started < 60 * minutes:
        model.step()
    order = model.encode(training_items(data)).std(0).argsort(descending=True)
    own = Coder(
        lambda x: model.encode(x)[:, order], lambda z: model.decode(z[:, order.argsort()]), ours.settings["latents"]
    )
    fitted = own.with_our_axes(data, ours.settings["axes_blur"])
    return {"GIN with labels, its own axes": score(own), "GIN with labels": score(fitted)}


def main() -> None:
    parser = arguments(__doc__, "benchmark")
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--minutes", type=float, default=1.0)
    args = parser.parse_args()
    data = ivae_da.load_data(args.data)
    score, tag = Scorer(data, args.out.parent / "judges"), f"{data.fingerprint[:8]}-{args.minutes:g}"

    def measure(method: str) -> dict[str, float]:
        run = ivae_da.fit(data, minutes=args.minutes, quiet=True, **METHODS[method])  # type: ignore[arg-type]
        return score(Coder.of(run))

    results = {method: cached(args.out, f"{method}-{tag}", measure, method) for method in METHODS}
    defaults = ivae_da.fit(data, steps=0, quiet=True)
    results |= cached(args.out, f"GIN-{tag}", gin, data, args.minutes, score, defaults)
    results["PCA"] = score(pca_beside(defaults, data))
    print_table(["Method", *NAMES], [[method, *(scores[name] for name in NAMES)] for method, scores in results.items()])


if __name__ == "__main__":
    main()
