"""Where training runs: on which device, and in how many processes. What cannot run is refused before it starts."""

import math
import warnings

import torch

from ivae_da.augment.warp import sample_at
from ivae_da.data.pairs import Pairs
from ivae_da.data.stored import StoredItems
from ivae_da.errors import UserError
from ivae_da.machine import CPU, choose_device, require_memory
from ivae_da.models.base import Model
from ivae_da.processes import ProcessGroup

MAX_DATA_SHARE = 0.6  # the data moves to a GPU only if it needs no more than this share of the free memory

# Lower bounds on how many copies of a value a step holds at once.
WEIGHT_COPIES = 4  # the weight, its gradient, and Adam's two moments
VIEW_COPIES = 4
ACTIVATION_COPIES = 8

MAX_CAUSE_LENGTH = 160  # how many characters of the compiler's error a message quotes


def prepare_device(model: Model, group: ProcessGroup) -> torch.device:
    """Return the device on which the model will train. Raise `UserError` if it lacks the memory or a compiler."""
    device = agreed_device(model.settings.device, group, must_warp="pose" in model.parts)
    _require_training_memory(model, device, group)
    if model.settings.compile:
        _require_compiler(device)
    return device


def agreed_device(name: str, group: ProcessGroup, *, must_warp: bool = False) -> torch.device:
    """Return this process's device for `--device name`, of a type that every process in the group can use.

    If one process is refused, all are, and if one falls back to the CPU, all do. They would otherwise wait for each
    other for ever. With `must_warp`, the device must also give gradients through a warp of an image.
    """
    refusal = None
    try:
        device = choose_device(name)
        if must_warp:
            device = _device_that_warps(device, name)
    except UserError as error:
        device = CPU
        refusal = error
    any_refused, any_on_cpu = group.largest(refusal is not None, device == CPU)
    if refusal:
        raise refusal
    if any_refused:
        raise UserError(f"another process cannot use device {name!r}; its own message says why")
    if any_on_cpu and device != CPU:
        warnings.warn("another process has no usable GPU, so all of them train on the CPU", stacklevel=2)
        return CPU
    return device


def place_data(pairs: Pairs, device: torch.device) -> Pairs:
    """Return the pairs with their data on the device, where that is possible.

    The data stays where it is if it is read from disk, is too large, or goes to a custom `augment`, which expects
    tensors on the CPU.
    """
    if pairs.augment is not None or isinstance(pairs.data.x, StoredItems):
        return pairs
    if device.type == "cuda":
        needed = sum(tensor.nbytes for tensor in (pairs.data.x, pairs.data.a) if tensor is not None)
        free, _ = torch.cuda.mem_get_info(device)
        if needed > MAX_DATA_SHARE * free:
            warnings.warn(f"the data does not fit on {device}, so each batch is made on the CPU", stacklevel=2)
            return pairs
    return pairs.to(device)


def describe_device(device: torch.device, group: ProcessGroup) -> str:
    """Name the device for the user, as in "cpu (2 threads), in each of 4 processes"."""
    text = str(device)
    if device.type == "cuda":
        text += f" ({torch.cuda.get_device_name(device)})"
    elif device.type == "cpu":
        threads = torch.get_num_threads()
        text += " (1 thread)" if threads == 1 else f" ({threads} threads)"
    if group.size > 1:
        text += f", in each of {group.size} processes"
    return text


def _device_that_warps(device: torch.device, name: str) -> torch.device:
    """Return the device if it gives gradients through a warp. If not, fall back to the CPU, or refuse a named device.

    On MPS, older releases of torch have no gradient for `grid_sample`.
    """
    try:
        image = torch.zeros(1, 2, 2, 2, device=device, requires_grad=True)
        grid = torch.zeros(1, 2, 2, 2, device=device, requires_grad=True)
        with torch.enable_grad():
            sample_at(image, grid, "zeros").sum().backward()
    except RuntimeError as error:  # which includes NotImplementedError
        problem = f"this release of torch cannot learn through a warp on {device}"
        if name != "auto":
            raise UserError(f"{problem}; upgrade torch to 2.13 or later, or use --device cpu") from error
        warnings.warn(f"{problem}, so training runs on the CPU", stacklevel=2)
        return CPU
    return device


def _require_training_memory(model: Model, device: torch.device, group: ProcessGroup) -> None:
    """Raise `UserError` if even a lower bound on the floats of the networks, or of a step, exceeds the memory."""
    settings = model.settings
    width, depth = settings.width, settings.depth
    network_floats = WEIGHT_COPIES * width * (width * (depth - 1) + settings.latents)
    require_memory(network_floats, f"networks of --width {width} and --depth {depth}", "use smaller ones")

    gpu_bytes = None
    if device.type == "cuda":
        _, gpu_bytes = torch.cuda.mem_get_info(device)
    # Every process draws the whole batch, and passes only its share through the networks.
    floats_per_view = VIEW_COPIES * math.prod(model.shape) + ACTIVATION_COPIES * width * depth // group.size
    step_floats = network_floats + settings.batch_size * floats_per_view
    require_memory(step_floats, f"a step of --batch-size {settings.batch_size}", "use a smaller one", gpu_bytes)


def _require_compiler(device: torch.device) -> None:
    """Raise `UserError` if torch cannot compile even a trivial function for the device."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(4, device=device))
    except RuntimeError as error:
        needs = "a C++ compiler" if device.type == "cpu" else "a C++ compiler and Triton"
        cause = str(error).strip().splitlines()[0][:MAX_CAUSE_LENGTH]
        raise UserError(f"--compile failed ({cause}); it needs {needs}, so install that or drop --compile") from error
