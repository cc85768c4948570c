"""Frozen backbones and heads against dr-fast, with each of the three hospitals left out of training in turn.

A figure is the mean AUC at the hospitals left out, and its gain has a paired 95% interval by patient. aptos
is never read. Features are cached in --features, which a run of dr-fast shares.
"""

import copy
import hashlib
from functools import cache
from pathlib import Path

import click
import cv2
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from ocufed import load_study
from ocufed.cli import options
from ocufed.data.augmentation import RandColour
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.evaluation.delong import area
from ocufed.evaluation.estimates import on_own_scale
from ocufed.site.memory import reusing_memory
from ocufed.study.planner import plan_study
from ocufed.study.policy import FEATURES
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache, FeatureExtractor
from ocufed.training.start import fresh_weights

BASE = ("model.name=dinov2_base",)
REGISTERS = ("model.name=dinov2_small_registers",)
CONVNEXT = ("model.name=convnext_tiny.fb_in22k", "model.layers=[]", "model.size=352")
REDUCED = 224


class Shifted(FeatureCache):
    """Of a flipped copy, as another camera might have taken it."""

    def _read(self, path):
        seed = int.from_bytes(hashlib.sha256(Path(path).read_bytes()).digest()[:4])
        random, colour = np.random.default_rng(seed), RandColour(0.25)
        image = to_model_size(super()._read(path), self._model.size)
        image = colour.set_random_state(seed)(np.ascontiguousarray(image[:, ::-1]))
        small = cv2.resize(image, (int(random.integers(200, 337)),) * 2, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(cv2.resize(small, image.shape[:2]), (0, 0), random.uniform(0.1, 0.8))


class StageExtractor(FeatureExtractor):
    """The mean and maximum of a convolutional network's last three stages."""

    @torch.inference_mode()
    def _compute(self, images):
        (encoder,) = self._networks
        pixels = encoder.normalise(to_tensor(np.stack(images), self._device))
        maps = encoder.trunk.forward_intermediates(pixels, indices=3, intermediates_only=True)
        parts = [part for each in maps for part in (each.mean((2, 3)), each.amax((2, 3)))]
        return torch.cat(parts, 1)[:, None].cpu().numpy()


class Stages(FeatureCache):
    def _extractor(self):
        return StageExtractor([self._encoder], self._model.size)


class Photographs:
    def __init__(self, folders, features, share, reduced, changes=()):
        study, self.folder, self.changes = load_study("dr-fast"), features, changes
        data = {site: SiteData(folders[site], study) for site in study.sites}
        rows = pd.concat(
            each.rows.assign(site=site, grade=each.manifest["label"]) for site, each in data.items()
        )
        patient, names = pd.factorize(rows["site"] + "/" + rows["patient"])
        chosen = (np.random.default_rng(0).random(len(names)) < share)[patient] & (rows["target"] >= 0)
        rows = rows[chosen.to_numpy()]
        parts = [rows, rows.assign(path=rows["path"].map(self._reduced_copy))] if reduced else [rows]
        self.rows, self.patient = pd.concat(parts), np.tile(patient[chosen], len(parts))
        self.reduced = np.arange(len(self.rows)) >= len(rows)
        self.truth, self.site = self.rows["target"].to_numpy() == 1, self.rows["site"].to_numpy()
        self.cache, self.tokens = cache(self.cache), cache(self.tokens)

    def _reduced_copy(self, path):
        file = self.folder / "reduced" / f"{hashlib.sha256(Path(path).read_bytes()).hexdigest()}.png"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(file, to_model_size(read_image(path), REDUCED)[..., ::-1])
        return str(file)

    def cache(self, *changes, kind=FeatureCache):
        study = load_study("dr-fast", [*changes, *self.changes])
        name = FEATURES if kind is FeatureCache else kind.__name__.lower()
        places = {site: self.folder / site / name for site in study.sites}
        weights = fresh_weights(study, plan_study(study).steps[0], pretrained=True)
        return kind(study.model, weights, places, choose_device(study.compute), lambda: None)

    def features(self, *changes, **kind):
        return self.cache(*changes, **kind).of(self.rows)

    @torch.no_grad()
    def tokens(self):
        """(images, tokens, width) in float16: what the last block reads."""
        found, encoder = [], self.cache()._encoder
        for path in self.rows["path"]:
            file = self.folder / "tokens" / f"{hashlib.sha256(Path(path).read_bytes()).hexdigest()}.npy"
            if not file.exists():
                image = to_model_size(read_image(path), self.cache()._model.size)
                pixels = encoder.normalise(to_tensor(image[None], encoder.mean.device))
                file.parent.mkdir(exist_ok=True)
                patches, first = encoder.trunk.forward_intermediates(
                    pixels, [10], return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
                )[0]
                np.save(file, torch.cat([first, patches], 1)[0].half().cpu().numpy())
            found.append(np.load(file))
        return torch.from_numpy(np.stack(found))


def exact_head(features, truth, penalty=1000):
    """The optimum that the product's federation reaches, as its tests show."""
    return make_pipeline(StandardScaler(), LogisticRegression(C=1 / penalty, max_iter=500)).fit(
        features, truth
    )


def head_on(features, penalty=1000):
    def scores(data, train):
        found = features(data)
        return exact_head(found[train], data.truth[train], penalty).decision_function(found)

    return scores


def beside(features):
    return head_on(lambda data: np.hstack([data.features(), features(data)]), 2000)


def with_copies(average):
    def scores(data, train):
        plain, shifted = data.features(), data.features(kind=Shifted)
        head = exact_head(np.vstack([plain[train], shifted[train]]), np.tile(data.truth[train], 2), 2000)
        return head.decision_function((plain + shifted) / 2 if average else plain)

    return scores


def blend(*recipes):
    """The sum of their scores, each scaled by its spread on the training images."""

    def scores(data, train):
        return sum(each / each[train].std() for each in (recipe(data, train) for recipe in recipes))

    return scores


def grades(*changes):
    def scores(data, train):
        ridge, features = make_pipeline(StandardScaler(), Ridge(10_000)), data.features(*changes)
        return ridge.fit(features[train], data.rows["grade"][train].astype(float)).predict(features)

    return scores


def trained_logits(logits_of, parameters, data, train, epochs, lr):
    """Every image's logit after training. `logits_of` takes the images' numbers."""
    torch.manual_seed(0)
    numbers, truth = torch.from_numpy(np.flatnonzero(train)), torch.from_numpy(data.truth).float()
    batches = [batch for _ in range(epochs) for batch in numbers[torch.randperm(len(numbers))].split(16)]
    optimizer = torch.optim.AdamW(parameters, lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits_of(batch), truth[batch]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return torch.cat([logits_of(batch) for batch in torch.arange(len(truth)).split(16)]).numpy()


def pooling(data, train):
    """A small network scores each patch, and an image's logit is the soft maximum of its patches'."""
    torch.manual_seed(0)
    tokens = data.tokens()[:, 1:]
    sample = tokens[np.flatnonzero(train)[::20]].flatten(0, 1).float()
    mean, sd = sample.mean(0), sample.std(0)
    network = nn.Sequential(nn.Linear(len(mean), 32), nn.GELU(), nn.Linear(32, 1))

    def logits_of(batch):
        return network((tokens[batch].float() - mean) / sd)[..., 0].logsumexp(1) - np.log(tokens.shape[1])

    return trained_logits(logits_of, network.parameters(), data, train, epochs=8, lr=0.003)


def last_block(data, train):
    """From the exact head, which stays as it is."""
    features, trunk = data.features(), data.cache()._encoder.trunk
    head, width = exact_head(features[train], data.truth[train]), 3 * trunk.embed_dim
    weight = torch.tensor(head[1].coef_[0] / head[0].scale_).float()[-width:]
    rest = (
        torch.tensor(head.decision_function(features)).float() - torch.tensor(features[:, -width:]) @ weight
    )
    block = nn.Sequential(copy.deepcopy(trunk.blocks[-1]), copy.deepcopy(trunk.norm)).cpu()

    def logits_of(batch):
        out = block(data.tokens()[batch].float())
        return rest[batch] + torch.cat([out[:, 0], out[:, 1:].mean(1), out[:, 1:].amax(1)], 1) @ weight

    return trained_logits(logits_of, block.parameters(), data, train, epochs=1, lr=0.00003)


def convnext(data):
    return data.features(*CONVNEXT, kind=Stages)


RECIPES = {
    "dr-fast": (best := head_on(Photographs.features)),
    "blocks 3, 6, 9, 12": head_on(lambda data: data.features("model.layers=[3, 6, 9, 12]")),
    "block 12": head_on(lambda data: data.features("model.layers=[12]"), 300),
    "penalty 300": head_on(Photographs.features, 300),
    "grades": blend(best, grades()),
    "pooling": pooling,
    "pooling beside": blend(best, pooling),
    "last block": last_block,
    "copies": with_copies(average=False),
    "copies averaged": with_copies(average=True),
    "convnext": head_on(convnext, 500),
    "convnext beside": beside(convnext),
    "registers": head_on(lambda data: data.features(*REGISTERS)),
    "registers beside": beside(lambda data: data.features(*REGISTERS)),
    "base": (base := head_on(lambda data: data.features(*BASE), 2000)),
    "base, penalty 500": head_on(lambda data: data.features(*BASE), 500),
    "base, blocks 9 to 12": head_on(lambda data: data.features(*BASE, "model.layers=[9, 10, 11, 12]"), 1400),
    "base, grades": blend(base, grades(*BASE)),
    "base beside": beside(lambda data: data.features(*BASE)),
}


def left_out(name, data, kept):
    """Each photograph's score by the model that never saw its site."""
    file = kept and kept / f"{name}.npy"
    if file and file.exists():
        return np.load(file)
    scores = np.zeros(len(data.rows))
    for site in dict.fromkeys(data.site):
        out = data.site == site
        scores[out] = RECIPES[name](data, ~out & ~data.reduced)[out]
    if file:
        kept.mkdir(parents=True, exist_ok=True)
        np.save(file, scores)
    return scores


def against(usual, scores, data, among):
    sides = [among & (data.site == site) for site in dict.fromkeys(data.site)]
    return paired_gain(usual, scores, data.truth, data.patient, sides)


def paired_gain(usual, scores, truth, patient, sides):
    """Return the AUC at each of the `sides`, their mean, and its gain over `usual`."""
    pairs = [[area(truth[out], each[out], patient[out]) for each in (scores, usual)] for out in sides]
    variance = sum(np.square(a.influence - b.influence).sum() for a, b in pairs) / len(pairs) ** 2
    gain = on_own_scale(float(np.mean([a.value - b.value for a, b in pairs])), variance)
    ends = "" if gain.low is None else f"({gain.low:+.3f} to {gain.high:+.3f})"
    each, mean = " ".join(f"{a.value:.3f}" for a, _ in pairs), np.mean([a.value for a, _ in pairs])
    return f"{each}  mean {mean:.3f}  gain {gain.value:+.3f} {ends:18}"


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(RECIPES)))
@click.option("--share", default=1.0, show_default=True, help="Of the patients, for a quicker look.")
@click.option("--keep", type=click.Path(path_type=Path), help="Scores in this folder are not computed again.")
@click.option("--reduced", is_flag=True, help=f"Also test at {REDUCED} px, as a poorer camera would give.")
@click.option("--against", "rival", default="dr-fast", show_default=True, type=click.Choice(list(RECIPES)))
def main(sites, changes, features, only, share, keep, reduced, rival):
    data = Photographs(sites, features, share, reduced, changes)
    with reusing_memory():
        usual = left_out(rival, data, keep)
        click.echo(f"{(~data.reduced).sum()} photographs of {', '.join(dict.fromkeys(data.site))}")
        for name in only or RECIPES:
            scores = left_out(name, data, keep)
            figures = [
                against(usual, scores, data, among) for among in (~data.reduced, data.reduced) if any(among)
            ]
            click.echo(f"{name:24}{'  reduced: '.join(figures)}")


if __name__ == "__main__":
    main()
