"""A clinic that screens drawn retinas, with small models that know the drawings apart."""

from functools import cache

import cv2
import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ocufed.demo.drawing import Camera, draw_eyes
from ocufed.inference.scoring import examine
from ocufed.models.model_file import FeatureSpread, FindingInfo, ModelInfo, save_model
from ocufed.models.networks import build_network
from ocufed.models.weights import starting_weights
from ocufed.recipe import ModelSettings
from ocufed.screenings import days, grading
from ocufed.screenings.folder import state_of
from ocufed.screenings.records import Settings
from ocufed.screenings.store import read_day, reading
from ocufed.study.schema import Finding
from prep.drawings import fundus, save
from site_data_prep.site import Preprocessing

# Each finding tints the retina in its own way.
TINTS = {"": (1, 1, 1), "retinopathy": (1.3, 1.6, 1), "glaucoma": (1.35, 0.8, 1), "myopia": (0.7, 0.7, 0.6)}
FUNDUS = Preprocessing(images="fundus", method="field_of_view", size=64)
CHOSEN = {"positive": (1,), "threshold": 0.4, "operating_point": "youden"}


@cache
def retina(seed, finding=""):
    pixels = fundus(seed, size=(160, 120), field=(25, 5, 135, 115))
    return (pixels * TINTS[finding]).clip(0, 255).astype(np.uint8)


def face(seed, finding=""):
    """The face model takes the eyes of "retinopathy" for its own disease."""
    rng = np.random.default_rng(seed)
    return Camera((1.0, 1.0, 0.9), 0.6, 2).photograph(draw_eyes(finding == "retinopathy", rng), rng)


def make_models(folder):
    """Write models of one finding, of three, of faces, and without a threshold, and return their files."""
    settings, kinds = ModelSettings(name="tiny_cnn", size=32, pretrained=False), np.repeat(list(TINTS), 12)
    weights, network = starting_weights(settings, "classify", 2, 0), build_network(settings, "classify", 2)
    # The first filters begin blind to colour, by which these drawings differ.
    first = next(each for each in weights.values() if each.ndim == 4)
    first[:] = first[:, :, :1, :1].clone()
    network.load_state_dict(weights)
    network.head = torch.nn.Identity()

    @cache
    @torch.no_grad()
    def features_under(preprocessing):
        draw = retina if preprocessing == FUNDUS else face
        paths = [save(folder / f"{n}.png", draw(1000 + n, kind)) for n, kind in enumerate(kinds)]
        pixels = np.stack([cv2.resize(examine(path, preprocessing)[0], (32, 32)) for path in paths])
        return network.eval()(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).numpy()

    def write(file, findings, preprocessing=FUNDUS):
        features = features_under(preprocessing)
        fits = [
            LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.02).fit(
                features, kinds == (each.name or "retinopathy")
            )
            for each in findings
        ]
        head = {
            "head.weight": np.vstack([row for fit in fits for row in (0 * fit.coef_, fit.coef_)]),
            "head.bias": np.hstack([(0, *fit.intercept_) for fit in fits]),
        }
        info = ModelInfo(
            study=file,
            arm="fedavg",
            kind="global",
            fold=None,
            model=settings,
            findings=findings,
            preprocessing=preprocessing,
            training_features=FeatureSpread(mean=features.mean(0).tolist(), sd=features.std(0).tolist())
            if preprocessing == FUNDUS
            else None,
        )
        state = weights | {key: torch.tensor(value).float() for key, value in head.items()}
        save_model(folder / f"{file}.safetensors", [state], info)
        return folder / f"{file}.safetensors"

    one = FindingInfo(definition=Finding(), classes=("non_referable", "referable"), **CHOSEN)
    others = [
        FindingInfo(
            name=name,
            definition=Finding(column=name, positive=("1", "yes"), refer=name != "myopia"),
            classes=(f"no_{name}", name),
            **CHOSEN,
        )
        for name in ("glaucoma", "myopia")
    ]
    of_faces = Preprocessing(images="face", method="none", size=64)
    return {
        "one": write("one", [one]),
        "three": write("three", [one.model_copy(update={"name": "retinopathy"}), *others]),
        "unset": write("unset", [one.model_copy(update={"threshold": None, "operating_point": "default"})]),
        "face": write("face", [one.model_copy(update={"classes": ("control", "ted")})], of_faces),
    }


class Clinic:
    """One day in a home, through the functions below the app."""

    def __init__(self, home, models, folder, seed=0):
        self.home, self.models, self.folder, self.seed = home, models, folder, seed

    def photograph(self, name, finding=""):
        self.seed += 1
        return save(self.folder / name, retina(self.seed, finding))

    def patients(self, **right_eyes):
        """Photograph both eyes of each patient. The left one is healthy."""
        for patient, finding in right_eyes.items():
            self.photograph(f"{patient}_left.png")
            self.photograph(f"{patient}_right.png", finding)
        return self

    def begin(self, model="one", **settings):
        self.number = days.begin_day(
            self.home, self.models[model], Settings(folder=self.folder, **settings)
        ).number
        return self

    def screen(self, progress=lambda step: None):
        days.screen_day(self.home, self.number, progress)
        return self

    @property
    def day(self):
        return read_day(self.home, self.number)

    @property
    def state(self):
        return state_of(self.home, self.day)

    @property
    def worklist(self):
        with reading(self.home) as store:
            return {each.said.patient: each for each in store.worklist(self.number)}

    @property
    def outcomes(self):
        return {id_: each.outcome for id_, each in self.worklist.items()}

    def grader(self, patient, name="Ada"):
        found = self.worklist[patient]
        return grading.Grader(name, found.number, found.version)

    def judge(self, patient, decision, note="", **eyes):
        labels = {f"{patient}_{eye}.png": seen for eye, seen in eyes.items()}
        return grading.give_verdict(
            self.home, self.grader(patient), grading.Judgement(decision, note, labels)
        )
