"""The `ivae-da` command: a thin layer over the Python interface."""

import atexit
import errno
import gc
import io
import os
import sys
import time
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name

from ivae_da.cli.parser import build_parser
from ivae_da.errors import TrainingStopped, UserError

OUT_OF_MEMORY = "can't allocate memory"  # torch's words; for the CPU it has no class of error
FAILED_WRITES = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EIO)  # no mistake of the user's, so exit code 1


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = build_parser().parse_args(arguments)
    parsed.began = time.monotonic()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # threads that spin stall each other if a core is busy
    gc.set_threshold(50_000)  # going through torch's objects again and again, and at the exit, takes two seconds
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command = resolve_name(f"ivae_da.cli.{parsed.function}")  # only now, so that --help need not wait for torch
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"ivae-da: warning: {message}", file=sys.stderr)
            command(parsed)
    except UserError as error:
        return _fail(str(error), 2)
    except TrainingStopped as error:
        return _fail(str(error), error.exit_code)
    except OSError as error:
        message = f"{error.filename or 'output'}: {error.strerror or error}; check the path and the free space"
        return _fail(message, 1 if error.errno in FAILED_WRITES else 2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "out of memory" in str(error):
            remedy = "use a smaller --batch-size or --width, add --amp, free the GPU, or use --device cpu"
            return _fail(f"the GPU is out of memory; {remedy}", 2)
        if isinstance(error, RuntimeError) and OUT_OF_MEMORY not in str(error):
            raise
        return _fail("out of memory; use fewer or smaller items, or a smaller --batch-size or --width", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return 0


def _fail(message: str, exit_code: int) -> int:
    print(f"ivae-da: {message}", file=sys.stderr)
    return exit_code
