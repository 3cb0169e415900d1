"""List the experiments, or run one."""

import ast
import sys
from importlib import import_module
from pathlib import Path

NAMES = (
    "paper paper_speed features shape units planted analysis findings designs scores suite knee synthetic "
    "calibration ivae_benchmark few_latents regression_tables lenet moments_speed speed commands"
)


def main() -> None:
    if len(sys.argv) > 1 and sys.argv[1] in NAMES.split():
        sys.argv[:2] = [f"python -m experiments {(name := sys.argv[1])}"]
        import_module(f"experiments.{name}").main()
        return
    print("Usage: python -m experiments NAME [--help]\n")
    for name in NAMES.split():
        about = ast.get_docstring(ast.parse(Path(__file__).with_name(f"{name}.py").read_text("utf-8"))) or ""
        print(f"{name:18} {about.splitlines()[0]}")
    sys.exit(2 if set(sys.argv[1:]) - {"-h", "--help"} else 0)


if __name__ == "__main__":
    main()
