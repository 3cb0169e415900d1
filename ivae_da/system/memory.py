"""Refuse work that cannot fit, before its memory is asked for."""

import math
import os
import sys

from ivae_da.errors import UserError

GIB = 1 << 30


def usable_bytes() -> float:
    """The machine's memory, or this process's limit if that is lower."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return physical if limit == resource.RLIM_INFINITY else min(physical, limit)


def require_memory(floats: int, what: str, remedy: str, usable: float | None = None) -> None:
    """`floats` is a lower bound on the float32 values that the work holds at once."""
    usable = usable or usable_bytes()
    if 4 * floats > usable:
        raise UserError(
            f"{what} would take {4 * floats // GIB:,} GiB of memory or more, and there are {usable / GIB:.0f}; {remedy}"
        )
