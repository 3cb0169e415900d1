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

MAX_DATA_SHARE = 0.6  # of a GPU's free memory


def prepare_device(model: Model, group: ProcessGroup) -> torch.device:
    settings = model.settings
    device = agreed_device(settings.device, "pose" in model.parts, group)
    size, width, depth = math.prod(model.shape), settings.width, settings.depth
    # Lower bounds: a weight is held four times by Adam, and a view leaves several copies of each layer.
    weights = 4 * width * (width * (depth - 1) + settings.latents)
    require_memory(weights, f"networks of --width {width} and --depth {depth}", "use smaller ones")
    on_device = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else None
    step = settings.batch_size * (4 * size + 8 * width * depth // group.size)
    require_memory(weights + step, f"a step of --batch-size {settings.batch_size}", "use a smaller one", on_device)
    if settings.compile:
        _require_compiler(device)
    return device


def agreed_device(name: str, warps: bool, group: ProcessGroup) -> torch.device:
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


def describe(device: torch.device, group: ProcessGroup) -> str:
    threads = f"{torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    details = {"cuda": lambda: torch.cuda.get_device_name(device), "cpu": lambda: threads}
    text = f"{device} ({details[device.type]()})" if device.type in details else str(device)
    return text if group.size == 1 else f"{text}, in each of {group.size} processes"
