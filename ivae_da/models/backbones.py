"""Frozen networks that turn images in [0, 1] into features: timm's, or the pixels themselves."""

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
DEPTHS = (2 / 3, 5 / 6, 1)  # at which a transformer's class token is read. The earlier ones keep more of the texture
POOLED_TOKENS = {"token": "the class token of the last block", "avg": "the mean patch token of the last block"}
PIXEL_SIDE, PIXEL_VALUES = 32, 2048


class Weights(NamedTuple):
    """A backbone's file. `name` is what `timm.create_model` takes, and `config` is the text of its config.json."""

    name: str
    file: Path
    sha256: str
    config: str


class Setup(NamedTuple):
    """All but the weights that decides a backbone's features. A run stores it, and the cache's key holds it.

    Attributes:
        network: timm's name of the architecture, with any arguments that change it.
        size: The height and width at which the network sees the images.
        features: Which of its outputs are taken, in words.
    """

    network: str
    size: list[int]
    features: str
    interpolation: str
    mean: list[float]
    std: list[float]


def find_weights(backbone: str) -> Weights:
    """Those of a timm name are fetched once. A lone file is of the model in its name, or else of the default one."""
    import timm

    path, config = Path(backbone).expanduser(), ""
    if path.is_absolute() or path.exists():
        file = path / WEIGHTS_FILE if path.is_dir() else path
        if file.suffix != ".safetensors" or not file.is_file():
            raise UserError(f"--backbone {backbone} must be a .safetensors file, or a folder that holds {WEIGHTS_FILE}")
        name = file.stem if timm.is_model(file.stem) else DEFAULT_BACKBONE
        if file.name == WEIGHTS_FILE and (file.parent / "config.json").is_file():
            name, config = f"local-dir:{file.parent}", (file.parent / "config.json").read_text(errors="replace")
    else:
        name, file = backbone, _fetched(backbone)
    return Weights(name, file, _checksum(file, file.stat().st_mtime_ns), config)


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
    return DEFAULT_BACKBONE.partition(".")[0] in (weights.config or weights.name)


class Pretrained(nn.Module):
    """Maps grey or colour images to features of unit length, after resizing and normalising them as the weights ask.

    Attributes:
        blocks: Those after which a vision transformer's class token is read. Other networks give what timm pools.
        has_fixed_size: Whether the network sees every image at one size of its own, whatever `sides` asks for.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, sides: tuple[float, ...], arguments: dict[str, Any]) -> None:
        from timm.models.vision_transformer import Block, VisionTransformer

        super().__init__()
        config, self.network = network.pretrained_cfg, network
        size = [max(32, round(side)) for side in sides]
        self.blocks: list[int] = []
        self.has_fixed_size = bool(config.get("fixed_input_size")) and not isinstance(network, VisionTransformer)
        if isinstance(network, VisionTransformer):
            size = [max(1, round(side / patch)) * patch for side, patch in zip(sides, network.patch_embed.patch_size)]
            network.set_input_size((size[0], size[1]))
            if network.global_pool == "token":
                self.blocks = sorted({round(depth * len(network.blocks)) - 1 for depth in DEPTHS})
                if isinstance(last := network.blocks[-1], Block):
                    for layer in map(last.get_submodule, ("attn.proj", "mlp")):
                        layer.register_forward_pre_hook(_class_token_alone)
        self.setup = Setup(
            network=f"{config['architecture']} {json.dumps(arguments, sort_keys=True) if arguments else ''}".strip(),
            size=list(config["input_size"][1:]) if self.has_fixed_size else size,
            features=self._features_in_words(),
            interpolation="bicubic" if config.get("interpolation") == "bicubic" else "bilinear",
            mean=list(config["mean"]),
            std=list(config["std"]),
        )
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name])[:, None, None])

    def _features_in_words(self) -> str:
        if self.blocks:
            after = in_prose([str(block + 1) for block in self.blocks])
            return f"the class token after block{'s' if len(self.blocks) > 1 else ''} {after}"
        if getattr(self.network, "num_prefix_tokens", None) is None:
            return "the pooled output of the last layer"
        return POOLED_TOKENS.get(self.network.global_pool, "the pooled tokens of the last block")

    def forward(self, images: Tensor) -> Tensor:
        images = functional.interpolate(images, self.setup.size, mode=self.setup.interpolation, antialias=True)
        images = (images - self.mean) / self.std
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
    """Open the network for images of about this height and width. Weights that do not fit it exactly are refused."""
    import timm

    overlay = None if weights.config else {"file": str(weights.file), "custom_load": False}
    try:
        with seeded(0):
            network = timm.create_model(weights.name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0)
        _require_same_keys(network, timm.models.load_state_dict(str(weights.file)))
        arguments = json.loads(weights.config or "{}").get("model_args", {})
    except (RuntimeError, KeyError, ValueError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:160]
        raise UserError(
            f"{weights.file} is damaged, or does not hold timm's weights of {weights.name} ({cause}); name the file "
            "after its model, as in resnet18.a1_in1k.safetensors, or give its folder with timm's config.json"
        ) from error
    return Pretrained(network, sides, arguments).eval().requires_grad_(False)


def _require_same_keys(network: Any, stored: dict[str, Tensor]) -> None:
    """Raise `ValueError` if the file lacks a layer of the network, or has more of them.

    timm does not check this once the classifier is dropped, and leaves such layers at their random start.
    """
    wanted = {key for key in network.state_dict() if not key.endswith("num_batches_tracked")}
    if wanted - stored.keys() and (rename := getattr(inspect.getmodule(network), "checkpoint_filter_fn", None)):
        stored = rename(stored, network)  # as timm does with the keys of a network's original release
    if missing := sorted(wanted - stored.keys()):
        raise ValueError(f"it lacks {len(missing):,} of the keys, such as {missing[0]}; its first is {min(stored)}")
    stages, classifier = {key.partition(".")[0] for key in wanted}, network.pretrained_cfg.get("classifier") or ()
    for key in sorted(stored.keys() - wanted):
        is_classifier = key.startswith(classifier if isinstance(classifier, str) else tuple(classifier))
        if key.endswith(".weight") and key.partition(".")[0] in stages and not is_classifier:
            raise ValueError(f"it has further keys, such as {key}")


def pixel_side(shape: tuple[int, ...]) -> int:
    return min(PIXEL_SIDE, max(shape[1:]), math.isqrt(PIXEL_VALUES // shape[0]))


def shrunk(images: Tensor, longer: int) -> Tensor:
    size = [max(1, round(side * longer / max(images.shape[2:]))) for side in images.shape[2:]]
    return functional.interpolate(images, size, mode="bilinear", antialias=True)
