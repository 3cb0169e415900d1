"""Time and memory against the number of images, up to 1,000,000 digits."""

import tempfile
from pathlib import Path

import numpy as np

import ivae_da
from experiments.common import arguments, print_table, run_measured

COUNTS = (10_000, 100_000, 500_000, 1_000_000)


def main() -> None:
    parser = arguments(__doc__, "scaling")
    parser.add_argument("--data", default="sample", help="repeated to reach each count")
    args = parser.parse_args()
    images, rows = ivae_da.load_data(args.data).x[:].numpy(), []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as name:
            path, run = Path(name, "digits.npy"), Path(name, "run")
            np.save(path, np.resize(images, (count, *images.shape[1:])))
            usages = [
                run_measured(["ivae_da", "train", "--data", path, "--steps", 100, "--out", run]),
                run_measured(["ivae_da", "encode", run, "--out", Path(name, "z.npy")]),
            ]
        rows.append([f"{count:,}", *(f"{usage['seconds']:.0f} s, {usage['GB']:.2f} GB" for usage in usages)])
    print_table(["Images", "`train --steps 100`", "`encode`"], rows)


if __name__ == "__main__":
    main()
