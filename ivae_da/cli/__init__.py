"""The `ivae-da` command: a thin layer over the Python interface.

`parser.py` declares the commands and their flags, and names the function that carries out each command. `main` calls
that function, and turns a failure into one message and an exit code.
"""

import atexit
import errno
import gc
import io
import os
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from ivae_da.cli.parser import build_parser
from ivae_da.errors import TrainingStopped, UserError

# The exit codes.
SUCCESS = 0
FAILURE = 1  # something went wrong that is no mistake of the user's
MISTAKE = 2  # the user can mend it by changing the command or its input
INTERRUPTED = 130  # as a shell reports Ctrl-C

FAILED_WRITES = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EIO)  # the disk is full or faulty

# When memory runs out, torch raises a RuntimeError with these words. For the CPU it has no class of error of its own.
GPU_OUT_OF_MEMORY = "out of memory"
CPU_OUT_OF_MEMORY = "can't allocate memory"
GPU_MEMORY_ADVICE = (
    "the GPU is out of memory; use a smaller --batch-size or --width, add --amp, free the GPU, or use --device cpu"
)
CPU_MEMORY_ADVICE = "out of memory; use fewer or smaller items, or a smaller --batch-size or --width"

ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # far more than the garbage collector's default


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, by default that of the command line, and return its exit code."""
    parsed = build_parser().parse_args(arguments)
    parsed.began = time.monotonic()  # --minutes count from here, so that they cover importing torch
    _prepare_process()
    try:
        _run_command(parsed)
    except UserError as error:
        return _fail(str(error), MISTAKE)
    except TrainingStopped as error:
        return _fail(str(error), error.exit_code)
    except OSError as error:
        message = f"{error.filename or 'output'}: {error.strerror or error}; check the path and the free space"
        return _fail(message, FAILURE if error.errno in FAILED_WRITES else MISTAKE)
    except MemoryError:
        return _fail(CPU_MEMORY_ADVICE, MISTAKE)
    except RuntimeError as error:
        if GPU_OUT_OF_MEMORY in str(error):
            return _fail(GPU_MEMORY_ADVICE, MISTAKE)
        if CPU_OUT_OF_MEMORY in str(error):
            return _fail(CPU_MEMORY_ADVICE, MISTAKE)
        raise
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    return SUCCESS


def _prepare_process() -> None:
    """Change the settings of the whole process that suit a command, and that an imported library must leave alone."""
    # By default torch's idle threads spin, and then they stall each other whenever another program uses a core.
    # Waking a thread is slow too, so they still spin for the few microseconds between two operations of a step.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")

    # The garbage collector would spend two seconds going through torch's objects, during the import and at the exit.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)

    # A file name that the terminal cannot show is no reason to fail.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _run_command(parsed: Namespace) -> None:
    """Import the command's function and call it. The import comes only now, so that --help need not wait for torch."""
    command = resolve_name(f"ivae_da.cli.{parsed.function}")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        command(parsed)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning as one line, without the place in the code that it came from."""
    print(f"ivae-da: warning: {message}", file=sys.stderr)


def _fail(message: str, exit_code: int) -> int:
    """Print the one message of a failed command, and return its exit code."""
    print(f"ivae-da: {message}", file=sys.stderr)
    return exit_code
