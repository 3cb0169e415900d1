"""Views a second on a quiet machine, and while another program keeps one core busy."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from experiments.common import arguments, print_table, run_measured


def rate(data: str, steps: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        run_measured(["ivae_da", "train", "--data", data, "--steps", steps, "--out", Path(name, "run")])
        events = EventAccumulator(str(Path(name, "run", "tensorboard"))).Reload()
        return median(event.value for event in events.Scalars("speed/views_per_second"))


def main() -> None:
    parser = arguments(__doc__, "sharing")
    parser.add_argument("--data", default="sample")
    parser.add_argument("--steps", type=int, default=350)
    args = parser.parse_args()
    quiet = rate(args.data, args.steps)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            busy = rate(args.data, args.steps)
        finally:
            other.kill()
    print_table(["Quiet", "one core busy", "share"], [[f"{quiet:,.0f}", f"{busy:,.0f}", f"{busy / quiet:.0%}"]])


if __name__ == "__main__":
    main()
