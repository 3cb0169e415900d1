"""Frozen networks that turn images in [0, 1] into features: timm's pretrained ones, or the pixels themselves.

timm and the Hugging Face hub are slow to import, so they are imported only where they are used.
"""

import hashlib
import inspect
import json
import math
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.errors import UserError, in_prose
from ivae_da.machine import seeded
from ivae_da.settings import DEFAULT_BACKBONE, PIXELS

WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
# The shares of a transformer's depth at which its class token is read. The earlier ones keep more of the texture.
TOKEN_DEPTHS = (2 / 3, 5 / 6, 1)
# What a network with tokens gives, by timm's name for its way of pooling.
POOLED_TOKENS = {"token": "the class token of the last block", "avg": "the mean patch token of the last block"}
SMALLEST_SIDE = 32  # pixels; a convolutional network usually shrinks an image by this factor
LONGEST_CAUSE = 160  # characters of timm's error that a message quotes

# The pixels as a backbone see at most this side, and this many values in all channels together.
MOST_PIXEL_SIDE = 32
MOST_PIXEL_VALUES = 2048


# Finding the weights.


class Weights(NamedTuple):
    """The file that holds a backbone's weights.

    Attributes:
        name: What `timm.create_model` takes for this network.
        sha256: The file's checksum.
        config: The text of the config.json beside the file, or empty if there is none.
    """

    name: str
    file: Path
    sha256: str
    config: str


def find_weights(backbone: str) -> Weights:
    """Return the weights that `--backbone` names: a file, a folder, or a timm name, whose weights are fetched once."""
    path = Path(backbone).expanduser()
    if not (path.is_absolute() or path.exists()):
        return _weights(backbone, _fetch(backbone))
    file = path / WEIGHTS_FILE if path.is_dir() else path
    if file.suffix != ".safetensors" or not file.is_file():
        raise UserError(f"--backbone {backbone} must be a .safetensors file, or a folder that holds {WEIGHTS_FILE}")
    config = file.parent / CONFIG_FILE
    if file.name == WEIGHTS_FILE and config.is_file():
        return _weights(f"local-dir:{file.parent}", file, config.read_text(errors="replace"))
    return _weights(_network_of_lone_file(file), file)


def require_weights(backbone: str, sha256: str | None) -> Weights:
    """Return the weights that `backbone` names, or raise `UserError` if they are not those a run was fitted on."""
    if sha256 is not None and backbone != PIXELS:
        weights = find_weights(backbone)
        if weights.sha256 == sha256:
            return weights
    checksum = f", whose SHA-256 is {sha256}" if sha256 else ""
    raise UserError(
        f"{backbone} does not have this run's weights{checksum}; "
        "if those have moved, give them with `ivae-da train --out RUN --resume --backbone FILE`"
    )


def is_default(weights: Weights) -> bool:
    """Return whether the weights are for the default backbone's architecture."""
    architecture = DEFAULT_BACKBONE.partition(".")[0]
    return architecture in (weights.config or weights.name)


def module_checksum(module: nn.Module) -> str:
    """Return the SHA-256 of a module's parameters and buffers, by which a run knows a custom backbone again."""
    checksum = hashlib.sha256()
    for tensor in module.state_dict().values():
        as_bytes = tensor.detach().cpu().flatten().contiguous().view(torch.uint8)  # NumPy has no bfloat16
        checksum.update(as_bytes.numpy().tobytes())
    return checksum.hexdigest()


def _weights(name: str, file: Path, config: str = "") -> Weights:
    return Weights(name, file, _file_checksum(file, file.stat().st_mtime_ns), config)


@lru_cache
def _file_checksum(file: Path, _modified: int) -> str:
    """Return a file's SHA-256. The time of its last change is an argument, so that a changed file is read again."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _network_of_lone_file(file: Path) -> str:
    """Return the timm model after which a file without a config is named, or else the default backbone."""
    import timm

    return file.stem if timm.is_model(file.stem) else DEFAULT_BACKBONE


def _fetch(name: str) -> Path:
    """Return the file of a timm model's pretrained weights. It is downloaded if the hub's cache lacks it."""
    import huggingface_hub

    repository = _repository_of(name)
    if not repository:
        raise UserError(f"--backbone {name!r} is no file, no folder, no pretrained model of timm, and not {PIXELS}")
    cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    print(f"Fetching the weights of {repository}, once", file=sys.stderr)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # the hub passes on the errors of whichever client it uses
        raise UserError(
            f"the backbone's weights could not be fetched ({type(error).__name__}). Bring {WEIGHTS_FILE} from the "
            f"Hugging Face repository {repository}, save it as {name}.safetensors, and pass that as --backbone; or "
            f"pass --backbone {PIXELS}, which needs no download"
        ) from error


def _repository_of(name: str) -> str | None:
    """Return the Hugging Face repository of a timm model's pretrained weights, if it has one."""
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        return None
    return None if config is None else config.hf_hub_id


# Running a pretrained network.


class Setup(NamedTuple):
    """All that decides a backbone's features, other than its weights. A run stores it, and the cache's keys hold it.

    Attributes:
        network: timm's name of the architecture, with any arguments that change it.
        size: The height and width at which the network sees the images.
        features: Which of its outputs are taken, in words.
        interpolation: How the images are resized.
        mean: What is subtracted from each colour, before it is divided by `std`.
    """

    network: str
    size: list[int]
    features: str
    interpolation: str
    mean: list[float]
    std: list[float]


class Pretrained(nn.Module):
    """One of timm's networks, with the resizing and normalising that its weights ask for.

    Arguments:
        network: Made by timm, without a classifier.
        sides: The height and width at which it should see the images. It takes the nearest that it can.
        arguments: Those with which the network was made, which become part of the `setup`.

    Attributes:
        blocks: Those after which a vision transformer's class token is read. Other networks give what timm pools.
        has_fixed_size: Whether the network sees every image at one size of its own, whatever `sides` asks for.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, sides: tuple[float, ...], arguments: dict[str, Any]) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        self.network = network
        config = network.pretrained_cfg
        self.blocks: list[int] = []
        self.has_fixed_size = False
        if isinstance(network, VisionTransformer):
            size = _resize_transformer(network, sides)
            if network.global_pool == "token":
                self.blocks = sorted({round(depth * len(network.blocks)) - 1 for depth in TOKEN_DEPTHS})
                _skip_last_patches(network)
        elif config.get("fixed_input_size"):
            self.has_fixed_size = True
            size = list(config["input_size"][1:])
        else:
            size = [max(SMALLEST_SIDE, round(side)) for side in sides]

        name = config["architecture"]
        if arguments:
            name += " " + json.dumps(arguments, sort_keys=True)
        self.setup = Setup(
            network=name,
            size=size,
            features=self._features_in_words(),
            interpolation="bicubic" if config.get("interpolation") == "bicubic" else "bilinear",
            mean=list(config["mean"]),
            std=list(config["std"]),
        )
        self.register_buffer("mean", torch.tensor(config["mean"])[:, None, None])
        self.register_buffer("std", torch.tensor(config["std"])[:, None, None])

    def _features_in_words(self) -> str:
        """Say which outputs are the features. Runs and the cache's keys hold these words, so they must not change."""
        if self.blocks:
            noun = "blocks" if len(self.blocks) > 1 else "block"
            return f"the class token after {noun} {in_prose([str(block + 1) for block in self.blocks])}"
        if getattr(self.network, "num_prefix_tokens", None) is None:
            return "the pooled output of the last layer"
        return POOLED_TOKENS.get(self.network.global_pool, "the pooled tokens of the last block")

    def is_last_output(self, features: int) -> Tensor:
        """Mark those of so many features (D,), of one image or of its split channels, that come from the last block."""
        outputs = max(1, len(self.blocks))
        return torch.arange(features) // self.network.num_features % outputs == outputs - 1

    def forward(self, images: Tensor) -> Tensor:
        """Map grey or colour images (N, 1 or 3, H, W) in [0, 1] to features (N, D) of unit length."""
        images = functional.interpolate(images, self.setup.size, mode=self.setup.interpolation, antialias=True)
        images = (images - self.mean) / self.std  # which also makes three colours of a grey image
        if not self.blocks:
            pooled = self.network.forward_head(self.network.forward_features(images), pre_logits=True)
            return functional.normalize(pooled.float())
        outputs = self.network.forward_intermediates(
            images, self.blocks, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        class_tokens = torch.stack([prefix_tokens[:, 0].float() for _patches, prefix_tokens in outputs], 1)
        return functional.normalize(class_tokens, dim=2).flatten(1) / math.sqrt(len(self.blocks))


def _resize_transformer(network: Any, sides: tuple[float, ...]) -> list[int]:
    """Set a vision transformer to the whole number of patches that is nearest to `sides`, and return that size."""
    patch_sides = network.patch_embed.patch_size
    height, width = (max(1, round(side / patch)) * patch for side, patch in zip(sides, patch_sides))
    network.set_input_size((height, width))
    return [height, width]


def _skip_last_patches(network: Any) -> None:
    """Save the work on the patches after a vision transformer's last attention, since nothing reads them then."""
    from timm.models.vision_transformer import Block

    last = network.blocks[-1]
    if isinstance(last, Block):
        for layer in ("attn.proj", "mlp"):
            last.get_submodule(layer).register_forward_pre_hook(_class_token_alone)


def _class_token_alone(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Cut a layer's input (N, tokens, width) down to the class token (N, 1, width)."""
    return inputs[0][:, :1]


@lru_cache(1)
def pretrained(weights: Weights, sides: tuple[float, ...]) -> Pretrained:
    """Open the network for images of about this height and width. Weights that do not fit it exactly are refused."""
    import timm

    overlay = None if weights.config else {"file": str(weights.file), "custom_load": False}
    try:
        with seeded(0):  # making a network draws random weights, which must not move the run's own random numbers
            network = timm.create_model(weights.name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0)
        _require_same_keys(network, timm.models.load_state_dict(str(weights.file)))
        arguments = json.loads(weights.config or "{}").get("model_args", {})
    except (RuntimeError, KeyError, ValueError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:LONGEST_CAUSE]
        raise UserError(
            f"{weights.file} is damaged, or does not hold timm's weights of {weights.name} ({cause}); name the file "
            "after its model, as in resnet18.a1_in1k.safetensors, or give its folder with timm's config.json"
        ) from error
    return Pretrained(network, sides, arguments).eval().requires_grad_(False)


def _require_same_keys(network: Any, stored: dict[str, Tensor]) -> None:
    """Raise `ValueError` if the stored weights lack a layer of the network, or have more layers than it.

    timm does not check this once the classifier is dropped, and leaves such layers at their random start.
    """
    wanted = {key for key in network.state_dict() if not key.endswith("num_batches_tracked")}
    rename = getattr(inspect.getmodule(network), "checkpoint_filter_fn", None)
    if rename is not None and not wanted <= stored.keys():
        stored = rename(stored, network)  # as timm does with the keys of a network's original release

    missing = sorted(wanted - stored.keys())
    if missing:
        raise ValueError(f"it lacks {len(missing):,} of the keys, such as {missing[0]}; its first is {min(stored)}")

    stages = {key.partition(".")[0] for key in wanted}
    classifier = network.pretrained_cfg.get("classifier") or ()
    classifier_prefixes = (classifier,) if isinstance(classifier, str) else tuple(classifier)
    for key in sorted(stored.keys() - wanted):
        is_further_layer = key.endswith(".weight") and key.partition(".")[0] in stages
        if is_further_layer and not key.startswith(classifier_prefixes):
            raise ValueError(f"it has further keys, such as {key}")


# The pixels as a backbone.


class Pixels(nn.Module):
    """The backbone that needs no weights. Its features are the image itself, with `side` pixels on its longer side."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        """Resize images (N, C, H, W) to (N, C, h, w)."""
        return shrunk(images, self.side)


def pixel_side(shape: tuple[int, ...]) -> int:
    """Return the default longer side at which the pixels of images of this shape (C, H, W) serve as features."""
    return min(MOST_PIXEL_SIDE, max(shape[1:]), math.isqrt(MOST_PIXEL_VALUES // shape[0]))


def shrunk(images: Tensor, longer: int) -> Tensor:
    """Resize images (N, C, H, W) so that their longer side has `longer` pixels. They keep their aspect."""
    sides = images.shape[2:]
    size = [max(1, round(side * longer / max(sides))) for side in sides]
    return functional.interpolate(images, size, mode="bilinear", antialias=True)
