"""Writes what commit a1e3b4c made of each of many configs. Run it with that commit's code and no other.

Never replace the record to make a test pass.
"""

import json
import lzma
import os
import tempfile
from pathlib import Path

from offnorm.config import carried, parts
from offnorm.pipeline import load_config
from offnorm.pipeline.settings import PRESETS
from offnorm.reconstructors import checkpoint_key, training

RECORD = Path(__file__).absolute().with_name("settings-a1e3b4c.json.xz")
UNUSUAL = [
    "reconstructor: {kind: decoder}",
    "reconstructor: {kind: GAN, gan: {losses: {image: {l1: 3}}}}\nimage: {size: 16}",
    "reconstructor: {kind: 'my_module:Mine', options: {colour: red, depths: {a: [1, 2]}}}",
    "preset: gan\nreconstructor: {kind: 'my_module:Mine'}",
    "preset: Fast\nreconstructor: {kind: decoder, decoder: {steps: 7}}",
    "preset: tissue\nreconstructor: {kind: decoder}",
    "reconstructor: {codebook: {folds: 0}}",
    "reconstructor: {backbone: {weights: /weights}}",
    "reconstructor: {backbone: {weights: /weights}, codebook: {layout_weights: /layout}}",
    "data: {kind: slides}",
    "data: {kind: slides}\nchoose: {sizes: [112]}",
    "data: {class_pattern: '^[ab]'}\nsplit: {threshold: 10%}",
    "preset: gan\nseed: 4\ntolerance: {light: 10%}\nreconstructor: {gan: {skips: [true, false]}}",
    "preset: decoder\ntraining: {precision: bfloat16, xla: true}\nreconstructor: {backbone: {pixel_mean: [0, 0, 0]}}",
]


def facts(source):
    Path("config.yaml").write_text(source)
    config = load_config(file="config.yaml")
    trainer, chosen = parts.TrainerSettings.of(config), config.reconstructor
    kind = object if chosen.is_plug_in else training.reconstructor_class(chosen.kind)
    folder = checkpoint_key.training_folder("root", "data", trainer, kind, checkpoint_key.fingerprint(trainer, "root"))
    sections = [
        parts.PrepSettings.for_training(config),
        trainer,
        parts.ErrorSettings.of(config),
        parts.CalibrationSettings.of(config),
        parts.AdaptSettings.of(config),
        parts.LearnSettings.of(config),
    ]
    return {
        "source": source,
        "values": config.model_dump(mode="json"),
        "carried": {type(section).__name__: carried.dump(section) for section in sections},
        "checkpoints": Path(folder).name,
    }


if __name__ == "__main__":
    plain = [f"preset: {path.stem}" for path in sorted(PRESETS.glob("*.yaml"))]
    sources = [f"{version}{source}" for source in plain for version in ("version: 1\n", "version: 2\n", "")]
    sources += [
        f"version: {version}\n{source}"
        for source in UNUSUAL
        for version in (1, 2)
        if "choose" not in source or version == 2
    ]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        RECORD.write_bytes(lzma.compress(json.dumps([facts(source) for source in sources]).encode()))
