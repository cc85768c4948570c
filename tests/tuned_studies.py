"""A small study that solves an exact head on a tiny ViT, and then fine-tunes it."""

from small_sites import STUDY

TUNED = STUDY | {
    "model": {"name": "tiny_vit", "size": 32, "pretrained": False, "trainable": "head", "layers": [2, 3]},
    "train": {"optimizer": "lbfgs", "rounds": 4},
    "finetune": {"rounds": 2, "lr": 0.0002},
}
_AMOUNTS = (
    "horizontal_flip vertical_flip rotation zoom gamma brightness colour_balance saturation low_resolution"
)
STILL = dict.fromkeys(_AMOUNTS.split(), 0)
"""No augmentation."""
