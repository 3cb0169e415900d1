"""`ivae-da compare`, with two ablations of the equivariant model and pyroVED. Needs the benchmark extra."""

from pathlib import Path

import ivae_da
from experiments import ablations  # noqa: F401
from experiments.common import arguments, code_digest
from ivae_da.comparison import Comparison
from ivae_da.comparison.coders import Coder

MODELS = ["equivariant", "no-pairs", "no-warp", "vae", "beta-vae", "beta-tcvae", "pyroVED", "pca"]
PEER_AXES_ROWS = 1000  # its decoder runs a network for every pixel


def main() -> None:
    parser = arguments(__doc__, "comparison")
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--scored-on", help="as in `ivae-da compare`")
    parser.add_argument("--policy", help="default: each model's own")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=1.0)
    args = parser.parse_args()
    data, scored = ivae_da.load_data(args.data), ivae_da.load_data(args.scored_on) if args.scored_on else None
    folder = args.out / f"{Path(args.data).stem}-{args.minutes:g}-{code_digest()[:8]}"
    comparison = Comparison(data, folder, args.minutes, {"policy": args.policy} if args.policy else {}, scored)

    def peer(seed: int, _: Path) -> dict[str, Coder]:
        from experiments import invariant_peer

        coder = invariant_peer.train(data, comparison.latents, args.minutes, seed)
        return comparison.in_both_axes("pyroVED", coder, PEER_AXES_ROWS)

    models = [name for name in args.models if name != "pyroVED" or data.shape[0] == 1]  # it takes only grey images
    table = comparison.run(
        {name: peer if name == "pyroVED" else comparison.entrant(name) for name in models}, args.seeds
    )
    print(table.markdown(), *table.save(folder), sep="\n")


if __name__ == "__main__":
    main()
