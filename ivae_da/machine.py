"""What the package asks of the machine: a progress bar, memory, a device, and seeded random draws."""

import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from tqdm import tqdm

from ivae_da.errors import UserError

GIB = 1 << 30
FLOAT32_BYTES = 4
LINE_SECONDS = 30  # the time between two lines of progress, where there is no terminal to draw a bar in
LARGEST_KEPT_BLOCK = 31 << 20  # in bytes; just under 32 MiB, beyond which glibc does not raise its limits
DENORMAL = 1e-40  # a number that float32 can hold only as a denormal

CPU = torch.device("cpu")


def progress(bar_format: str, quiet: bool, **options: Any) -> tqdm:
    """Return a progress bar on stderr, which takes tqdm's `bar_format` and `options`.

    A log file or a notebook cannot redraw a bar. It gets a line at the start, and then one every `LINE_SECONDS`.
    """
    if sys.stderr.isatty():
        return tqdm(bar_format=bar_format, disable=quiet, mininterval=1, **options)

    def write_line(text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    return tqdm(
        bar_format=bar_format.replace("|{bar}|", ","),
        disable=quiet,
        file=SimpleNamespace(write=write_line, flush=lambda: None),
        mininterval=LINE_SECONDS,
        maxinterval=math.inf,
        miniters=0,
        **options,
    )


def usable_bytes() -> float:
    """Return the machine's memory, or this process's limit if that is lower. On Windows it is taken as infinite."""
    if sys.platform == "win32":
        return math.inf
    import resource  # Windows has no such module

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return physical if limit == resource.RLIM_INFINITY else min(physical, limit)


def require_memory(floats: int, what: str, remedy: str, usable: float | None = None) -> None:
    """Raise a `UserError` if some work cannot fit in memory.

    Arguments:
        floats: A lower bound on the number of float32 values that the work holds at once.
        what: The work, as the subject of the message.
        remedy: What the user can do about it.
        usable: The bytes that there are, if the work is not in the machine's main memory.
    """
    usable = usable or usable_bytes()
    needed = FLOAT32_BYTES * floats
    if needed > usable:
        raise UserError(
            f"{what} would take {needed // GIB:,} GiB of memory or more, and there are {usable / GIB:.0f}; {remedy}"
        )


def choose_device(name: str) -> torch.device:
    """Return the device for a name: `cpu`, `mps`, `cuda`, `cuda:N`, or `auto` for the fastest that there is.

    A GPU is tried first. If torch cannot run on it, `auto` falls back to the CPU with a warning, and any other name
    is refused.
    """
    available = _available_device_types()
    device_type, _, index = (available[0] if name == "auto" else name).partition(":")
    if device_type not in available or (device_type == "cuda" and index and not _is_gpu_index(index)):
        raise UserError(f"device {name!r} is not available; this machine has {', '.join(available)}")
    if device_type != "cuda":
        return torch.device(device_type)

    device = _gpu_of_this_process(index)
    try:
        _try_gpu(device)
    except RuntimeError as error:
        problem = f"this build of torch cannot run on {device} ({str(error).splitlines()[0]})"
        if name != "auto":
            raise UserError(f"{problem}; install one that supports the card, or use --device cpu") from error
        warnings.warn(f"{problem}, so training runs on the CPU", stacklevel=2)
        return CPU
    return device


def _available_device_types() -> list[str]:
    """Return the types of device that can train here, fastest first."""
    available = []
    if torch.cuda.is_available():
        available.append("cuda")
    # torchrun sets WORLD_SIZE, and no group of processes can reduce MPS tensors.
    if torch.backends.mps.is_available() and "WORLD_SIZE" not in os.environ:
        available.append("mps")
    return [*available, "cpu"]


def _is_gpu_index(index: str) -> bool:
    return index.isdigit() and int(index) < torch.cuda.device_count()


def _gpu_of_this_process(index: str) -> torch.device:
    """Return the GPU with this index, or for an empty index the one that matches this process's local rank."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    cards = torch.cuda.device_count()
    if processes > 1 and index:
        raise UserError(f"{processes} processes cannot share cuda:{index}; use --device cuda, which gives each its own")
    if processes > cards:
        raise UserError(
            f"{processes} processes need a GPU each, and this machine has {cards}; "
            "lower --nproc-per-node, or use --device cpu"
        )
    return torch.device("cuda", int(index or os.environ.get("LOCAL_RANK", "0")))


def _try_gpu(device: torch.device) -> None:
    """Make this GPU the current one and run a kernel on it, which fails if torch was not built for the card."""
    torch.cuda.set_device(device)
    torch.ones(1, device=device).add(1).item()


def has_quick_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware computes in bfloat16. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bfloat16(amp: bool | None, device: torch.device) -> bool:
    """Return whether to train in bfloat16: as the setting `amp` says, or as suits the hardware if that is None."""
    return has_quick_bfloat16(device) if amp is None else amp


def keep_freed_memory() -> None:
    """Make glibc keep the memory of freed tensors, which each step would otherwise get from the system page by page.

    glibc raises its limits for keeping memory to the size of the largest block that has been freed (see mallopt(3)).
    So it is enough to allocate one large block and drop it.
    """
    torch.empty(LARGEST_KEPT_BLOCK, dtype=torch.uint8)


def on_threads(task: Callable[[int], None], numbers: Sequence[int], threads: int) -> None:
    """Call the task with each number, on so many threads, within each of which torch uses only one.

    Many small operations keep the cores far busier in that way than when torch divides each of them. The tasks must
    draw no random numbers.
    """
    if not 1 < threads <= len(numbers):
        for number in numbers:
            task(number)
        return
    threads_before = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        list(pool.map(task, numbers))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
        torch.set_num_threads(threads_before)  # part of that setting is shared by all threads


def reseed(seed: int, device: torch.device = CPU) -> None:
    """Seed torch's global generators for the CPU and for `device`."""
    # torch.manual_seed also queues work for every unused backend, which is too slow to do at each step.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def require_seed(seed: int) -> None:
    """Raise a `UserError` unless torch accepts this seed."""
    if not -(2**63) <= seed < 2**64:
        raise UserError(f"the seed {seed} does not fit in 64 bits; choose a smaller one")


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's random draws inside this block, and restore the caller's random state after it."""
    require_seed(seed)
    if device.type == "cpu":
        restoring = torch.random.fork_rng([], device_type="cuda")  # with no devices, only the CPU's state is saved
    else:
        restoring = torch.random.fork_rng([device], device_type=device.type)
    with restoring:
        reseed(seed, device)
        yield


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Treat denormal floats as zero inside this block.

    A saturated sigmoid gives gradients that are too small for normal floats, and a CPU is many times slower on those.
    """
    was_flushing = float(torch.tensor(DENORMAL) * 1) == 0  # torch has no way to ask, so we try it
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
