"""Make torch's threads share the cores with other programs."""

import os

SPINS = "200"


def wait_politely() -> None:
    """OpenMP's idle threads spin for milliseconds, and on a busy core that holds up the thread they wait for.

    It reads these variables when torch is imported. A user's own values are left alone.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", SPINS)
        os.environ.setdefault("KMP_BLOCKTIME", "0")  # the same for Intel's and LLVM's OpenMP
