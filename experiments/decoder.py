"""How well a features run's decoder draws held-out images, beside the same decoder when it is not told the latents.

Each seed has its own split, fit and decoder. The decoder is trained by the command itself, so use a quiet machine.
"""

import shutil
import time
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import ivae_da
from experiments.common import arguments, cached, median_and_range, print_table, run_measured
from ivae_da.analysis.drawn import kept_decoder
from ivae_da.models.decoder import resized
from ivae_da.models.status import IDENTIFIED, REPRODUCES
from ivae_da.run import Run

Scores = dict[str, float]


def score_types(run: Run) -> Scores:
    """Score how often the nearest real training item of a drawn held-out item has that item's class."""
    data, decoder = run.read(), kept_decoder(run)
    assert decoder is not None
    if data.y is None:
        return {}
    learned = np.array(run.roles) != "measured"
    nearest = KNeighborsClassifier(1).fit(run.encode(split="train")[:, learned], data.y[data.train])
    real = data.items(data.test)
    z = run.model.embed(real)
    pictures = {
        "type: real": real,
        "type: drawn": decoder.draw(z, decoder.noise(len(z))),
        "type: not told": decoder.draw(z, decoder.noise(len(z)), is_told=False),
    }
    return {
        title: nearest.score(run.model.embed(resized(images, data.shape[1:]))[:, learned], data.y[data.test])
        for title, images in pictures.items()
    }


def score_decoder(path: str, seed: int, minutes: float, folder: Path) -> Scores:
    """Fit a run, train its decoder, and score it as `check` does. Also time a sheet of traversals."""
    shutil.rmtree(folder, ignore_errors=True)
    ivae_da.fit(path, model="features", seed=seed, split_seed=seed, out=folder, quiet=True)
    used = run_measured(["ivae_da", "train-decoder", folder, "--minutes", minutes, "--seed", seed])
    run = ivae_da.load(folder)
    scores = {"training: seconds": used["seconds"], "training: GB": used["GB"]}

    began = time.monotonic()
    run.traverse(4, rows=6, steps=7).save(folder / "figures" / "sheet")
    scores["sheet: seconds"] = time.monotonic() - began

    check = run.check()
    for line in check.lines:
        if line.not_told is not None:
            scores |= {line.name: line.value or 0, f"{line.name}: not told": line.not_told}
    repeating = [latent.drawing for latent in check.latents if latent.status in (IDENTIFIED, REPRODUCES)]
    scores["follows, latents that repeat"] = float(np.mean([drawing.follows for drawing in repeating if drawing]))
    controls = [drawing.follows_control for drawing in repeating if drawing]
    scores["follows, latents that repeat: not told"] = float(np.mean(controls))
    return scores | {"copies": check["drawn.copies"].value or 0} | score_types(run)


def main() -> None:
    """Print the scores, as their median and range over the seeds."""
    parser = arguments(__doc__, "decoder")
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--minutes", type=float, default=5)
    args = parser.parse_args()

    runs = []
    for seed in args.seeds:
        name = f"{Path(args.data).stem}-{seed}"
        key = f"{name}-{args.minutes:g}"
        runs.append(cached(args.out, key, score_decoder, args.data, seed, args.minutes, args.out / name))
    rows = [[title, median_and_range([run[title] for run in runs if title in run])] for title in runs[0]]
    print_table([Path(args.data).stem, ""], rows)
