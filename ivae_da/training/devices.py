"""Choose the device, and find out before training whether the work can run on it."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ivae_da.augment.pairs import Pairs
from ivae_da.augment.warp import sample_at
from ivae_da.data.stored import StoredItems
from ivae_da.errors import UserError
from ivae_da.settings.models import Settings
from ivae_da.system.memory import require_memory
from ivae_da.training.processes import ProcessGroup

CPU = torch.device("cpu")
MAX_DATA_SHARE = 0.6  # of a GPU's free memory
SMALL_BATCH, SMALL_PRODUCTS = 1 << 18, 1 << 28  # a step's values, and its views times the weights


def prepare_device(settings: Settings, shape: tuple[int, ...], warps: bool, group: ProcessGroup) -> torch.device:
    """`warps` says that the model learns through a warp."""
    device = _agreed_device(settings.device, warps, group)
    size, width, depth = math.prod(shape), settings.width, settings.depth
    # Lower bounds: a weight is held four times by Adam, and a view leaves several copies of each layer.
    weights = 4 * width * (width * (depth - 1) + settings.latents)
    require_memory(weights, f"networks of --width {width} and --depth {depth}", "use smaller ones")
    on_device = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else None
    step = settings.batch_size * (4 * size + 8 * width * depth // group.size)
    require_memory(weights + step, f"a step of --batch-size {settings.batch_size}", "use a smaller one", on_device)
    if settings.compile:
        _require_compiler(device)
    return device


def _agreed_device(name: str, warps: bool, group: ProcessGroup) -> torch.device:
    """Processes that train on different kinds of device, or that stop alone, would wait for each other for ever."""
    try:
        device, refusal = _able_to_warp(choose_device(name), name) if warps else choose_device(name), None
    except UserError as error:
        device, refusal = CPU, error
    any_refused, any_on_cpu = group.largest(refusal is not None, device == CPU)
    if any_refused:
        raise refusal or UserError(f"another process cannot use device {name!r}; its own message says why")
    if any_on_cpu and device != CPU:
        warnings.warn("another process has no usable GPU, so all of them train on the CPU", stacklevel=2)
        return CPU
    return device


def _able_to_warp(device: torch.device, name: str) -> torch.device:
    """On MPS, older releases of torch have no gradient for `grid_sample`."""
    try:
        image, grid = (torch.zeros(1, 2, 2, 2, device=device, requires_grad=True) for _ in range(2))
        with torch.enable_grad():
            sample_at(image, grid, "zeros").sum().backward()
    except RuntimeError as error:  # NotImplementedError is one
        problem = f"this release of torch cannot learn through a warp on {device}"
        if name != "auto":
            raise UserError(f"{problem}; upgrade torch to 2.13 or later, or use --device cpu") from error
        warnings.warn(f"{problem}, so training runs on the CPU", stacklevel=2)
        return CPU
    return device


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


def _require_compiler(device: torch.device) -> None:
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(4, device=device))
    except RuntimeError as error:
        needs = "a C++ compiler" if device.type == "cpu" else "a C++ compiler and Triton"
        cause = str(error).strip().splitlines()[0][:160]
        raise UserError(f"--compile failed ({cause}); it needs {needs}, so install that or drop --compile") from error


def placed(pairs: Pairs, device: torch.device) -> Pairs:
    """The data goes to the device, unless it is too large, or the user's `augment` expects CPU tensors."""
    if pairs.augment is not None or isinstance(pairs.data.x, StoredItems):
        return pairs
    size = sum(tensor.nbytes for tensor in (pairs.data.x, pairs.data.a) if tensor is not None)
    if device.type == "cuda" and size > MAX_DATA_SHARE * torch.cuda.mem_get_info(device)[0]:
        warnings.warn(f"the data does not fit on {device}, so each batch is made on the CPU", stacklevel=2)
        return pairs
    return pairs.to(device)


def step_threads(model: nn.Module, views: int, shape: tuple[int, ...]) -> int:
    """A small step is thousands of brief operations: a second thread saves little, and stalls each if its core is busy.

    More threads than two are left as they are. So are convolutions, whose work does not show in their weights.
    """
    weights, threads = sum(each.numel() for each in model.parameters()), torch.get_num_threads()
    is_small = views * math.prod(shape) <= SMALL_BATCH and views * weights <= SMALL_PRODUCTS
    convolves = any(isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) for layer in model.modules())
    return 1 if threads == 2 and is_small and not convolves else threads


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count == before:  # even setting the same number stops MKL from choosing fewer for small matrices
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def describe(device: torch.device, group: ProcessGroup) -> str:
    threads = f"{torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    details = {"cuda": lambda: torch.cuda.get_device_name(device), "cpu": lambda: threads}
    text = f"{device} ({details[device.type]()})" if device.type in details else str(device)
    return text if group.size == 1 else f"{text}, in each of {group.size} processes"
