"""A small study that solves an exact head on a tiny ViT, and then fine-tunes it."""

from ocufed.data.grades import with_grades
from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.study.loading import read_study_file
from ocufed.study.planner import plan_study
from ocufed.training.device import choose_device
from ocufed.training.start import fresh_weights
from ocufed.training.trainer import Trainer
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


def planned(*changes):
    study = read_study_file(TUNED, changes).study
    return study, plan_study(study).steps[1]


def trainer_at(site, *changes):
    study, stage = planned(*changes)
    data = SiteData(site, study)
    rows = with_grades(data.split(0, "train")[:12], data, stage)
    trainer = Trainer(study, stage, rows, ImageCache(8), choose_device(study.compute))
    return trainer, fresh_weights(study, stage, pretrained=False), rows
