"""What the package asks of the machine: memory, a device, progress, and random draws that leave no trace."""

import math
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from tqdm import tqdm

from ivae_da.errors import UserError

GIB = 1 << 30
LINE_SECONDS = 30

CPU = torch.device("cpu")


def progress(bar_format: str, quiet: bool, **options: Any) -> tqdm:
    """A bar in a terminal. A log file or a notebook gets a line at the start, then one now and then."""
    if sys.stderr.isatty():
        return tqdm(bar_format=bar_format, disable=quiet, mininterval=1, **options)

    def write(text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    lines = SimpleNamespace(write=write, flush=lambda: None)
    pace = {"mininterval": LINE_SECONDS, "maxinterval": math.inf, "miniters": 0}
    return tqdm(bar_format=bar_format.replace("|{bar}|", ","), disable=quiet, file=lines, **pace, **options)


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


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if "WORLD_SIZE" in os.environ:
        available["mps"] = False  # no process group can reduce MPS tensors
    present = [kind for kind, is_there in available.items() if is_there]
    kind, _, index = (present[0] if name == "auto" else name).partition(":")
    if kind not in present or (
        kind == "cuda" and index and not (index.isdigit() and int(index) < torch.cuda.device_count())
    ):
        raise UserError(f"device {name!r} is not available; this machine has {', '.join(present)}")
    if kind != "cuda":
        return torch.device(kind)
    device = _own_gpu(index)
    try:
        _try_gpu(device)
    except RuntimeError as error:
        problem = f"this build of torch cannot run on {device} ({str(error).splitlines()[0]})"
        if name != "auto":
            raise UserError(f"{problem}; install one that supports the card, or use --device cpu") from error
        warnings.warn(f"{problem}, so training runs on the CPU", stacklevel=2)
        return CPU
    return device


def _own_gpu(index: str) -> torch.device:
    processes, cards = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
    if processes > 1 and index:
        raise UserError(f"{processes} processes cannot share cuda:{index}; use --device cuda, which gives each its own")
    if processes > cards:
        raise UserError(
            f"{processes} processes need a GPU each, and this machine has {cards}; "
            "lower --nproc-per-node, or use --device cpu"
        )
    return torch.device("cuda", int(index or os.environ.get("LOCAL_RANK", "0")))


def _try_gpu(device: torch.device) -> None:
    torch.cuda.set_device(device)
    torch.ones(1, device=device).add(1).item()


def has_quick_bfloat16(device: torch.device) -> bool:
    """Where the hardware lacks it, bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bfloat16(amp: bool | None, device: torch.device) -> bool:
    """Follow the setting `amp`, or the hardware if that is None."""
    return has_quick_bfloat16(device) if amp is None else amp


def keep_freed_memory() -> None:
    """Make glibc keep the memory of freed tensors, which each step would otherwise get from the system page by page.

    It raises its limits for that to the size of the largest block that has been freed, up to 32 MiB (see mallopt(3)).
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def reseed(seed: int, device: torch.device = CPU) -> None:
    # torch.manual_seed also queues work for every unused backend, which is too slow for each step.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def require_seed(seed: int) -> None:
    if not -(2**63) <= seed < 2**64:
        raise UserError(f"the seed {seed} does not fit in 64 bits; choose a smaller one")


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    require_seed(seed)
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        reseed(seed, device)
        yield


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """A saturated sigmoid gives gradients too small for normal floats, on which a CPU is many times slower."""
    was_flushing = float(torch.tensor(1e-40) * 1) == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
