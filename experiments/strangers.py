"""Mix other images into a run's held-out ones, and see how well a low likelihood finds them, beside PCA's error."""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import ivae_da
from experiments.common import arguments, print_table
from ivae_da.comparison.coders import Coder

SHARE = 0.05


def main() -> None:
    parser = arguments(__doc__, "strangers")
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--data", help="default: each run's own")
    parser.add_argument("--strangers", default="fashion-mnist")
    args = parser.parse_args()
    others, rows = ivae_da.load_data(args.strangers), []
    for name in args.runs:
        run = ivae_da.load(name)
        data = run.read(args.data)
        count = round(len(data.test) * SHARE / (1 - SHARE))
        items = torch.cat([data.items(data.test), others.items(others.pick("test", count))])
        is_strange, pca = np.arange(len(items)) >= len(data.test), Coder.pca(data, run.settings["latents"])
        scores = -run.log_likelihood(items), (pca.items(pca.latents(items)) - items).square().mean((1, 2, 3))
        rows.append([name, *(float(roc_auc_score(is_strange, each)) for each in scores)])
    print_table(["Run", "AUC", "by PCA's error"], rows)


if __name__ == "__main__":
    main()
