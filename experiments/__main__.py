"""List the experiments, or run one."""

import ast
import sys
from importlib import import_module
from pathlib import Path

# The modules that can be run. The others in this folder hold what these share.
NAMES = (
    *("paper", "paper_speed", "features", "shape", "units", "planted", "analysis", "findings", "designs", "scores"),
    *("suite", "knee", "synthetic", "calibration", "ivae_benchmark", "few_latents", "regression_tables", "lenet"),
    *("kinds", "decoder", "disentanglement", "moments_speed", "speed", "commands"),
)


def summary_of(name: str) -> str:
    """Return the first line of a module's docstring. It is not imported, since it may need an optional package."""
    source = Path(__file__).with_name(f"{name}.py").read_text("utf-8")
    docstring = ast.get_docstring(ast.parse(source)) or ""
    return docstring.splitlines()[0]


def main() -> None:
    """Run the experiment that the first argument names, or else list them all."""
    words = sys.argv[1:]
    if words and words[0] in NAMES:
        name = words[0]
        sys.argv = [f"python -m experiments {name}", *words[1:]]  # as the experiment's own parser should see them
        import_module(f"experiments.{name}").main()
        return
    print("Usage: python -m experiments NAME [--help]\n")
    for name in NAMES:
        print(f"{name:18} {summary_of(name)}")
    is_mistake = any(word not in ("-h", "--help") for word in words)
    sys.exit(2 if is_mistake else 0)


if __name__ == "__main__":
    main()
