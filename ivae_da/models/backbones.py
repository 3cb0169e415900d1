"""Frozen networks that turn images in [0, 1] into features: timm's, or the pixels themselves."""

import hashlib
import math
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.errors import UserError
from ivae_da.machine import seeded
from ivae_da.settings import DEFAULT_BACKBONE, PIXELS

WEIGHTS_FILE = "model.safetensors"
DEPTHS = (2 / 3, 5 / 6, 1)  # at which a transformer's class token is read. The earlier ones keep more of the texture
PIXEL_SIDE, PIXEL_VALUES = 32, 2048


class Weights(NamedTuple):
    """`name` is what `timm.create_model` takes."""

    name: str
    file: Path
    sha256: str


def find_weights(backbone: str) -> Weights:
    """Those of a timm name are fetched once. A lone file is of the model in its name, or else of the default one."""
    import timm

    path = Path(backbone).expanduser()
    if path.is_absolute() or path.exists():
        file = path / WEIGHTS_FILE if path.is_dir() else path
        if file.suffix != ".safetensors" or not file.is_file():
            raise UserError(f"--backbone {backbone} must be a .safetensors file, or a folder that holds {WEIGHTS_FILE}")
        name = file.stem if timm.is_model(file.stem) else DEFAULT_BACKBONE
        if file.name == WEIGHTS_FILE and (file.parent / "config.json").is_file():
            name = f"local-dir:{file.parent}"
    else:
        name, file = backbone, _fetched(backbone)
    return Weights(name, file, _checksum(file, file.stat().st_mtime_ns))


def require_weights(backbone: str, sha256: str | None) -> Weights:
    """Those that a run was fitted on."""
    weights = None if sha256 is None or backbone == PIXELS else find_weights(backbone)
    if weights is None or weights.sha256 != sha256:
        raise UserError(
            f"{backbone} does not have this run's weights{f', whose SHA-256 is {sha256}' * bool(sha256)}; "
            "if those have moved, give them with `ivae-da train --out RUN --resume --backbone FILE`"
        )
    return weights


def _fetched(name: str) -> Path:
    import huggingface_hub
    import timm

    try:
        repository = timm.models.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id  # type: ignore[union-attr]
    except RuntimeError:
        repository = None
    if not repository:
        raise UserError(f"--backbone {name!r} is no file, no folder, no pretrained model of timm, and not {PIXELS}")
    if isinstance(kept := huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return Path(kept)
    print(f"Fetching the weights of {repository}, once", file=sys.stderr)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # the hub passes on the errors of whichever client it uses
        raise UserError(
            f"the backbone's weights could not be fetched ({type(error).__name__}). Bring {WEIGHTS_FILE} from the "
            f"Hugging Face repository {repository}, save it as {name}.safetensors, and pass that as --backbone; or "
            f"pass --backbone {PIXELS}, which needs no download"
        ) from error


@lru_cache
def _checksum(file: Path, _modified: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def module_checksum(module: nn.Module) -> str:
    tensors = (each.detach().cpu().flatten().contiguous().view(torch.uint8) for each in module.state_dict().values())
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in tensors)).hexdigest()


def is_default(weights: Weights) -> bool:
    config = weights.file.parent / "config.json"
    named = config.read_text(errors="replace") if weights.name.startswith("local-dir:") else weights.name
    return DEFAULT_BACKBONE.partition(".")[0] in named


class Pretrained(nn.Module):
    """Grey or colour images, resized and normalised as the weights ask, to features of unit length."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, sides: tuple[float, ...]) -> None:
        from timm.models.vision_transformer import Block, VisionTransformer

        super().__init__()
        config, self.network = network.pretrained_cfg, network
        self.size = tuple(max(32, round(side)) for side in sides)
        self.blocks: list[int] = []
        if isinstance(network, VisionTransformer):
            patch = network.patch_embed.patch_size
            self.size = tuple(max(1, round(side / each)) * each for side, each in zip(sides, patch))
            network.set_input_size((self.size[0], self.size[1]))
            if network.global_pool == "token":
                self.blocks = sorted({round(depth * len(network.blocks)) - 1 for depth in DEPTHS})
                if isinstance(last := network.blocks[-1], Block):
                    for layer in map(last.get_submodule, ("attn.proj", "mlp")):
                        layer.register_forward_pre_hook(_class_token_alone)
        elif config.get("fixed_input_size"):
            self.size = tuple(config["input_size"][1:])
        self.mode = "bicubic" if config.get("interpolation") == "bicubic" else "bilinear"
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name])[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        images = (functional.interpolate(images, self.size, mode=self.mode, antialias=True) - self.mean) / self.std
        if not self.blocks:
            return functional.normalize(self.network.forward_head(self.network.forward_features(images), True).float())
        found = self.network.forward_intermediates(
            images, self.blocks, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        tokens = torch.stack([prefix[:, 0].float() for _, prefix in found], 1)
        return functional.normalize(tokens, dim=2).flatten(1) / math.sqrt(len(self.blocks))


def _class_token_alone(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Nothing reads the patches after the last attention, so their share of the work can go."""
    return inputs[0][:, :1]


@lru_cache(1)
def pretrained(weights: Weights, sides: tuple[float, ...]) -> Pretrained:
    import timm

    overlay = None if weights.name.startswith("local-dir:") else {"file": str(weights.file), "custom_load": False}
    try:
        with seeded(0):
            network = timm.create_model(weights.name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0)
    except (RuntimeError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{weights.file} is damaged, or does not hold timm's weights of {weights.name}; name the file after its "
            "model, as in resnet18.a1_in1k.safetensors, or give its folder with timm's config.json"
        ) from error
    return Pretrained(network, sides).eval().requires_grad_(False)


def pixel_side(shape: tuple[int, ...]) -> int:
    return min(PIXEL_SIDE, max(shape[1:]), math.isqrt(PIXEL_VALUES // shape[0]))


def shrunk(images: Tensor, longer: int) -> Tensor:
    size = [max(1, round(side * longer / max(images.shape[2:]))) for side in images.shape[2:]]
    return functional.interpolate(images, size, mode="bilinear", antialias=True)
