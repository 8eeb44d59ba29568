"""What a config of version 1 or 2 left unsaid: the defaults and presets of release 0.2 (commit a1e3b4c).

This is a record, and must not follow later changes. The order of keys matters to the names of old checkpoints.
"""

from ..base.trees import Tree, merge

# fmt: off
VIEW: Tree = {"pool": 1, "zoom": 1.0, "levelled": False}
_NETWORK = {
    "optimizer": "adam", "learning_rate": 0.001, "part_rates": {}, "beta1": 0.0, "beta2": 0.99, "weight_decay": 0.0,
    "l1_penalty": 0.0, "l2_penalty": 0.0, "schedule": "constant", "warmup": 0.0, "final_rate": 0.1, "clip_norm": None,
    "every": 1, "frozen": False,
}
_DISTANCE = {"l1": 0.0, "l2": 0.0}

# Sections that say only where and how fast the work is done are left out, but for the keys that old checkpoints need.
DEFAULTS: Tree = {
    "seed": 0,
    "data": {
        "max_unreadable": 0.1, "kind": "auto",
        "records": {
            "image_key": "image/encoded", "raw_dtype": "uint8", "label_key": "label", "mask_key": "mask/encoded",
            "group_key": "group",
        },
        "slides": {"tile_size": 224, "min_tissue": 0.25, "sharpness": 0.05, "annotation_origin": "auto"},
    },
    "split": {
        "error_distribution": 0.15, "threshold": 0.2, "holdout": 0.1, "labelled": 0.5, "max_reconstruction": 20_000,
        "max_error_distribution": 1000, "max_threshold": 1000, "max_eval": 5000,
    },
    "checks": {"on_anomaly": "warn", "tolerance": 3.0},
    "image": {"size": 280, "tiling": "auto", "reduction": 2.5, "roi": None, "stain_normalisation": False, "mpp": None},
    "part": {"example": None, "mask": None, "on_unfound": "stop"},
    "tolerance": {"light": 0.0, "colour": 0.0, "move": 0.0, "turn": 0.0, "blur": 0.0, "noise": 0.0, "jpeg": 0},
    "choose": {"sizes": [224, 280, 336], "smallest_defect": None, "seconds": None},
    "reconstructor": {
        "kind": "codebook",
        "options": {},
        "backbone": {
            "name": "facebook/dinov2-small", "revision": None, "weights": None, "kind": None,
            "pixel_mean": [0.485, 0.456, 0.406], "pixel_deviation": [0.229, 0.224, 0.225],
        },
        "codebook": {
            "views": [{"blocks": [3, 4]}, {"blocks": [5, 6], "pool": 3}], "diffuse": [{"blocks": [6]}],
            "size": 4096, "sample": 60_000, "axes": 128, "neighbours": 8, "ridge": 0.01, "diffuse_neighbours": 32,
            "diffuse_ridge": 0.0001, "diffuse_spread": 0.0, "diffuse_relative": False, "orientations": 1, "poses": [],
            "layout": False, "layout_weights": None, "folds": 10, "screen": 0.1, "screen_deviations": 3.0,
            "doubt_deviations": None,
            "layout_size": 224, "copies": 128, "contents": False,  # these were no settings
        },
        "decoder": {
            "groups": [[3, 4, 5, 6], [7, 8, 9, 10]], "depth": 8, "dropout": 0.2, "easy_share": 0.9, "steps": 5000,
            "batch_size": 16, "network": _NETWORK,
        },
        "gan": {
            "form": "ganomaly", "filters": [64, 64, 32, 32, 16], "latent": 128, "skips": True, "second_encoder": False,
            "use_critic": True, "norm": "pixel", "equalised": True, "minibatch_group": 4, "epochs": 4, "batch_size": 16,
            "max_steps": None, "share_pass": True, "latent_noise": 0.0, "fake_noise": 0.0, "errors": ["pixel"],
            "diffuse": [],
            "losses": {
                "adversarial": 1.0, "adversarial_sample": 1.0, "adversarial_cycle": 0.0, "image": _DISTANCE,
                "latent": _DISTANCE, "sample_latent": _DISTANCE, "sample_image": _DISTANCE, "gradient_penalty": 10.0,
                "penalty_every": 1, "drift": 0.001,
            },
            "mask": {"share": 0.2, "fill": "constant", "value": 0.0, "copies": 1, "grid": 8},
            "batch_norm": {"scale": True, "offset": True, "conditional": False, "moments": "moving", "decay": 0.999},
            "generator": _NETWORK, "encoder": _NETWORK, "critic": _NETWORK,
        },
    },
    "training": {
        "strategy": "single", "precision": "float32", "start_from": None, "warm_start": None, "evaluate_only": False,
    },
    "distribution": {
        "per_position": "auto", "shrinkage": 10.0, "ridge": 0.001, "channel_weights": [], "map_weights": [],
        "blur": 0.0, "top_share": 0.01, "background": 0.0, "combine": "mean", "diffuse_weight": 1.0,
        "layout_weight": 0.5, "surround": 0.0,  # which was no setting
    },
    "threshold": {"method": "conformal", "false_alarm_rate": 0.05, "sigmas": 3.0, "beta": 1.0, "paint_defects": False},
    "export": {"learnable": True},
    "evaluation": {"max_auroc_drop": 0.02},
}
CROSS_FITTED_SPLITS: Tree = {"split": {"error_distribution": 0.004, "threshold": 0.004}}


def _codebook(size: int | str, codebook: Tree, distribution: Tree) -> Tree:
    return {"image": {"size": size}, "reconstructor": {"codebook": codebook}, "distribution": distribution}


def _gan(size: int, gan: Tree, **sections: Tree) -> Tree:
    return {"image": {"size": size}, "reconstructor": {"kind": "gan", "gan": gan}, **sections}


_FIRST_DEFAULT = _codebook(
    224,
    {"size": 8192, "sample": 80_000, "diffuse_spread": 2.5, "doubt_deviations": 1.0},
    {"channel_weights": [2, 1], "diffuse_weight": 1.5, "per_position": False},
)
_FIRST_GAN = _gan(
    64,
    {
        "epochs": [4, 6, 10, 20, 30], "max_steps": [64, 96, 128, 160, 240], "errors": ["pixel", "ssim"],
        "losses": {"adversarial": 0.02, "image": {"l1": 10, "l2": 10}, "penalty_every": 8}, "mask": {"copies": 4},
        "generator": {"learning_rate": 5e-3, "beta1": 0.5, "schedule": "cosine"},
    },
    split={"error_distribution": 0.25}, distribution={"blur": 1.5},
)
_DEFAULT = _codebook(
    "auto",
    {
        "views": [{"blocks": [3, 4]}, {"blocks": [5, 6]}], "diffuse": [{"blocks": [5, 6]}], "size": 8192,
        "sample": 80_000, "diffuse_spread": 2.5, "poses": "auto", "layout": "auto", "screen_deviations": 7,
        "doubt_deviations": 3,
    },
    {
        "per_position": False, "map_weights": [3, 1], "background": 0.6, "top_share": 0.003, "combine": "soft_maximum",
        "diffuse_weight": "auto",
    },
) | {
    "tolerance": {
        "light": 0.15, "colour": 0.05, "move": 0.025, "turn": 2.5, "blur": 0.0012, "noise": 0.008, "jpeg": 75,
    },
    "threshold": {"paint_defects": True},
}

PRESETS: dict[str, Tree] = {
    "default": _DEFAULT,
    "fast": merge([_DEFAULT, _codebook(196, {"size": 4096, "sample": 60_000, "layout": False}, {})]),
    "accurate": merge([
        _DEFAULT, _codebook("auto", {"size": 16_384, "sample": 200_000}, {}), {"choose": {"sizes": [224, 280, 448]}},
    ]),
    "tissue": _codebook(
        168,
        {
            "views": [{"blocks": [3, 4], "zoom": 0.67}], "diffuse": [{"blocks": [7], "levelled": True}],
            "diffuse_relative": True, "orientations": 3, "poses": ["diagonal", "mirror"], "size": 2048,
            "sample": 30_000, "screen_deviations": 7,
        },
        {"per_position": False, "top_share": 0.03, "combine": "soft_maximum", "diffuse_weight": 4},
    ),
    "gan": merge([
        _FIRST_GAN, _gan(64, {"diffuse": ["encoder", "critic"]}, distribution={"diffuse_weight": "auto"}),
    ]),
    "berg": _gan(
        32,
        {
            "form": "berg", "filters": [64, 64, 32, 32], "latent": 64, "epochs": [8, 12, 20, 30],
            "max_steps": [64, 96, 160, 240], "errors": ["pixel", "ssim"], "mask": {"share": 0},
            "losses": {
                "adversarial": 0, "adversarial_sample": 0.2, "image": {"l1": 10, "l2": 10},
                "sample_latent": {"l2": 0.1}, "penalty_every": 4,
            },
            "generator": {"learning_rate": 4e-3, "beta1": 0.5, "schedule": "cosine"},
            "encoder": {"learning_rate": 4e-3, "beta1": 0.5, "schedule": "cosine"}, "critic": {"learning_rate": 2e-3},
        },
        split={"error_distribution": 0.25}, distribution={"blur": 1, "diffuse_weight": 0.05},
    ),
    "gan-1024": _gan(
        1024,
        {
            "filters": [512, 512, 512, 512, 256, 128, 64, 32, 16], "latent": 512, "epochs": 20,
            "batch_size": [128, 128, 128, 64, 32, 16, 16, 8, 8], "share_pass": False, "losses": {"image": {"l2": 100}},
            "mask": {"fill": "shuffle"},
        },
        image={"size": 1024, "tiling": False}, data={"slides": {"tile_size": 1024}}, distribution={"blur": 4},
    ),
    "decoder": {
        "image": {"size": 392},
        "reconstructor": {
            "kind": "decoder",
            "backbone": {"name": "facebook/dinov2-base"},
            "decoder": {"network": {
                "learning_rate": 2e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 1e-4, "schedule": "cosine",
                "warmup": 0.02, "clip_norm": 0.1,
            }},
        },
        "training": {"checkpoints": {"every_epochs": 0}, "log": {"validate_every_epochs": 25}},
        "distribution": {"per_position": False},
    },
}

# As release 0.1 (commit 8519ca2) had them.
FIRST_PRESETS: dict[str, Tree] = PRESETS | {
    "default": _FIRST_DEFAULT,
    "gan": _FIRST_GAN,
    "fast": merge([_FIRST_DEFAULT, _codebook(
        168,
        {"size": 3072, "views": [{"blocks": [3, 4]}, {"blocks": [5], "pool": 3}], "diffuse": [{"blocks": [5]}]},
        {"channel_weights": [3, 1]},
    )]),
    "accurate": merge([_FIRST_DEFAULT, _codebook(
        280,
        {
            "size": 12_288, "sample": 120_000,
            "views": [{"blocks": [3, 4]}, {"blocks": [5, 6], "pool": 3, "zoom": 0.7}],
            "diffuse": [{"blocks": [6], "zoom": 0.7}, {"blocks": [7], "zoom": 0.7}], "diffuse_neighbours": 64,
            "diffuse_spread": 1, "orientations": 4, "screen_deviations": 8, "doubt_deviations": None,
        },
        {"channel_weights": [6, 1], "diffuse_weight": 5},
    )]),
}
# fmt: on
