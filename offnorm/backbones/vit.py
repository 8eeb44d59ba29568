"""A plain vision transformer as timm or `transformers` stores it, which most pathology backbones are.

It is a DINOv2 without the scales on its layers, so its tensors only need that model's names.
"""

import math
import re

import numpy as np

from offnorm.backbones import weights
from offnorm.backbones.dinov2 import HEAD_WIDTH, PROJECTION, REGISTERS, Dinov2
from offnorm.backbones.weights import Weights
from offnorm.base.errors import OffnormError
from offnorm.config.backbones import BackboneSettings

POSITIONS, CLASS_TOKEN = "embeddings.position_embeddings", "embeddings.cls_token"
HUGE_WIDTH = 1280  # ViT-H, whose heads are 80 wide
RENAMINGS = {
    # transformers
    r"^vit\.": "",
    r"\.layernorm_before\.": ".norm1.",
    r"\.layernorm_after\.": ".norm2.",
    r"\.intermediate\.dense\.": ".mlp.fc1.",
    r"(\d)\.output\.dense\.": r"\1.mlp.fc2.",
    # timm
    r"^blocks\.": "encoder.layer.",
    r"^patch_embed\.proj\.": f"{PROJECTION}.",
    r"^pos_embed$": POSITIONS,
    r"^cls_token$": CLASS_TOKEN,
    r"^reg_token$": REGISTERS,
    r"\.attn\.proj\.": ".attention.output.dense.",
    r"\.ls(\d)\.gamma$": r".layer_scale\1.lambda1",
}
UNKNOWN_LAYERS = re.compile(r"^(norm_pre|patch_embed\.norm)\.|\.(attn|mlp)\.(?!qkv\.|fc[12]\.)")


class Vit(Dinov2):
    """Its heads must be 64 wide, and its blocks must have a plain MLP with GELU."""

    @classmethod
    def _read(cls, settings: BackboneSettings, depth: int) -> Weights:
        stored = {_renamed(name): value for name, value in weights.tensors(settings).items()}
        if problem := _problem(stored, depth):
            raise OffnormError(
                f"{weights.locate(settings)} {problem}. Check reconstructor.backbone and the blocks that are used, "
                "or wrap the network in a class of your own."
            )
        width = stored[CLASS_TOKEN].shape[-1]
        for at in (f"encoder.layer.{index}" for index in range(depth)):
            for scale in ("layer_scale1", "layer_scale2"):
                stored.setdefault(f"{at}.{scale}.lambda1", np.ones(width, np.float32))
            if f"{at}.attn.qkv.weight" in stored:
                kernels = np.split(stored[f"{at}.attn.qkv.weight"], 3)
                biases = np.split(stored.get(f"{at}.attn.qkv.bias", np.zeros(3 * width, np.float32)), 3)
                for part, kernel, bias in zip(("query", "key", "value"), kernels, biases, strict=True):
                    layer = f"{at}.attention.attention.{part}"
                    stored[f"{layer}.weight"], stored[f"{layer}.bias"] = kernel, bias
        return stored | _leading_tokens(stored)


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _problem(stored: Weights, depth: int) -> str:
    """Why it cannot be run as a DINOv2; empty if it can."""
    expand, reduce = (f"encoder.layer.{depth - 1}.mlp.fc{number}.weight" for number in (1, 2))
    if not stored.keys() >= {POSITIONS, CLASS_TOKEN, f"{PROJECTION}.bias", expand, reduce}:
        return f"is not a ViT with a class token and {depth} blocks or more"
    width = stored[CLASS_TOKEN].shape[-1]
    if width % HEAD_WIDTH or width == HUGE_WIDTH:
        return f"has heads that are not {HEAD_WIDTH} wide"
    if len(stored[expand]) != stored[reduce].shape[1]:
        return "has gated MLPs, such as SwiGLU"
    unknown = next(filter(UNKNOWN_LAYERS.search, stored), None)
    return f"has a layer that a plain ViT lacks, {unknown}" if unknown else ""


def _leading_tokens(stored: Weights) -> dict[str, np.ndarray]:
    """timm stores positions for the class token and the registers, or for neither. They are added in here."""
    positions = stored[POSITIONS]
    own, grid = np.split(positions, [positions.shape[1] - math.isqrt(positions.shape[1]) ** 2], 1)
    tokens = np.concatenate([stored[name] for name in (CLASS_TOKEN, REGISTERS) if name in stored], 1)
    tokens[:, : own.shape[1]] += own
    registers = {REGISTERS: tokens[:, 1:]} if REGISTERS in stored else {}
    return {CLASS_TOKEN: tokens[:, :1], POSITIONS: np.pad(grid, [(0, 0), (1, 0), (0, 0)])} | registers
