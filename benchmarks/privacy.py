"""What privacy costs on the three hospitals, through the product's own methods, codecs and noise.

`noise` needs the four sites, and the --features folder of a run of dr-fast. The others need the three.
"""

import math
import secrets
import time
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from ocufed import load_study
from ocufed.cli import options
from ocufed.data.folds import stable_split
from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.messages import TaskConfig
from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import blank_head
from ocufed.release import release_of
from ocufed.study.planner import plan_study
from ocufed.study.policy import FEATURES
from ocufed.study.privacy import sigma_of
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache
from ocufed.training.head import HeadFitter, head_probabilities
from ocufed.training.shapes import shapes_of
from ocufed.training.start import fresh_weights
from ocufed.training.trainer import Trainer
from ocufed.updates.codec import Codec
from ocufed.updates.keys import KeyRing
from ocufed.updates.masks import Masks
from ocufed.updates.noise import add_noise

main = click.Group(help=__doc__)


def cache_of(study, features):
    weights = fresh_weights(study, plan_study(study).steps[0], pretrained=True)
    places = {site: features / site / FEATURES for site in study.all_sites}
    return FeatureCache(study.model, weights, places, choose_device(study.compute), lambda: None)


def private_head(study, cache, train):
    """Return the head of the method's own loop, with a function call in place of each task."""
    method = study.arms["federated"].method
    images = [HeadFitter(study.train, 2, rows, cache) for _, rows in train.groupby("site")]

    def next_round(task, tensors):
        sigma = sigma_of(study) / math.sqrt(method.share(task) * (len(images) - 1))
        sums = [add_noise(method.answer(task, tensors, each).update["sum"], sigma) for each in images]
        return 0, {"sum": np.mean(sums, 0)}

    sites = SimpleNamespace(count=len(images), sigma=sigma_of(study), next_round=next_round)
    return method.solve(sites, blank_head(2, images[0].features.shape[1]), study.train).weights


def probabilities(head, features):
    return head_probabilities(head, torch.from_numpy(features).double())


def aucs(head, cache, rows):
    rows = rows.assign(score=probabilities(head, cache.of(rows))[:, 1])
    by_site = {site: roc_auc_score(each["target"], each["score"]) for site, each in rows.groupby("site")}
    external, own = by_site.pop("aptos"), rows[rows["site"] != "aptos"]
    together = roc_auc_score(own["target"], own["score"])
    return {"mean of sites": np.mean(list(by_site.values())), "all sites": together, "aptos": external}


@main.command()
@options.sites
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--draws", default=5, show_default=True)
def noise(sites, features, draws):
    """Each draw has a secret split, which the exact head of dr-fast shares."""
    best, private = load_study("dr-fast"), load_study("dr-private")
    six_blocks, last_block = cache_of(best, features), cache_of(private, features)
    rows = pd.concat(SiteData(folder, best).rows.assign(site=site) for site, folder in sites.items())
    rows, results = rows[rows["target"] >= 0], []
    for _ in range(draws):
        key = secrets.token_bytes(32)
        split = np.where(
            rows["site"] == "aptos", "test", [stable_split(p, key) for p in rows["site"] + rows["patient"]]
        )
        train, test = rows[split == "train"], rows[split == "test"]
        images = HeadFitter(best.train, 2, train, six_blocks)
        exact = ExactHead().solve_alone(images, blank_head(2, 6 * 1152), best.train).weights
        results.append({"head": "exact"} | aucs(exact, six_blocks, test))
        for epsilon in (8, 3, 1):
            head = private_head(load_study("dr-private", [f"privacy.epsilon={epsilon}"]), last_block, train)
            results.append({"head": f"epsilon {epsilon}"} | aucs(head, last_block, test))
    click.echo(pd.DataFrame(results).groupby("head", sort=False).agg(["mean", "std"]).round(3))


@main.command()
@options.sites
@options.changes
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--draws", default=10, show_default=True)
def backbones(sites, changes, features, draws):
    """dr-private on each DINOv2, with the same splits. A figure is the mean of the three sites' AUCs."""
    names = ("dinov2_small", "dinov2_small_registers", "dinov2_base")
    studies = [load_study("dr-private", [f"model.name={name}", *changes]) for name in names]
    caches, usual, results = [cache_of(study, features) for study in studies], studies[0], []
    rows = pd.concat(SiteData(sites[site], usual).rows.assign(site=site) for site in usual.sites)
    for _ in range(draws):
        key = secrets.token_bytes(32)
        split = np.array([stable_split(patient, key) for patient in rows["site"] + rows["patient"]])
        train, test = rows[split == "train"], rows[split == "test"]
        results.append([])
        for study, cache in zip(studies, caches, strict=True):
            scored = test.assign(score=probabilities(private_head(study, cache, train), cache.of(test))[:, 1])
            by_site = [roc_auc_score(own["target"], own["score"]) for _, own in scored.groupby("site")]
            results[-1].append(np.mean(by_site))
    table = pd.DataFrame(results, columns=names)
    gains = table.sub(table[names[0]], axis=0)
    click.echo(pd.DataFrame({"AUC": table.mean(), "gain": gains.mean(), "its SD": gains.std()}).round(3))


@main.command()
@options.sites
@click.option("--images", default=128, show_default=True, help="Of each site. More make masks cheaper still.")
def masks(sites, images):
    """A round of ResNet-18, in processor seconds, plain and masked."""
    study = load_study("three-hospitals", ["arms={a: {strategy: fedavg}}"])
    stage, updates, started = plan_study(study).steps[0], {}, time.process_time()
    sent = {"weights": fresh_weights(study, stage, pretrained=True)}
    for site in study.sites:
        rows = SiteData(sites[site], study).split(0, "train").sample(images, random_state=0)
        trainer = Trainer(study, stage, rows, ImageCache(0), choose_device(study.compute))
        updates[site] = trainer.train_round(1, sent, {}).update["weights"]
    training, sizes = time.process_time() - started, dict.fromkeys(updates, images)

    rings = {site: KeyRing(site, b"", None) for site in updates}
    roster = {site: ring.public for site, ring in rings.items()}
    masked = {site: Masks(32, site, ring.secrets(roster, study.sites)) for site, ring in rings.items()}
    config, found = TaskConfig(run="simulation", step=0, round=1, images=3 * images), []
    for codecs, server in ((dict.fromkeys(updates, Codec()), Codec()), (masked, Masks(32))):
        started = time.process_time()

        def question():
            return release_of(study).question(stage, "train", config, sent)

        encoded = {
            site: codecs[site].encode(question(), "weights", updates[site], images) for site in updates
        }
        mean = server.decode(question(), "weights", server.combine(encoded, sizes), 3 * images)
        size = sum(array.nbytes for each in encoded.values() for array in each.values())
        found.append((training + time.process_time() - started, size, mean))
    (plain_time, plain_size, plain), (masked_time, masked_size, mean) = found
    click.echo(f"time {masked_time:.1f} s against {plain_time:.1f}: {masked_time / plain_time:.3f}")
    click.echo(f"bytes {masked_size:,} against {plain_size:,}")
    parameters = shapes_of(study, stage).parameters
    for kind, names in (("parameters", parameters), ("statistics", set(plain) - set(parameters))):
        error, size = max((np.abs(mean[n] - plain[n]).max(), np.abs(plain[n]).max()) for n in names)
        click.echo(f"largest difference in {kind} {error:.1e}, among values up to {size:.3g}")
    click.echo(f"clipped {sum(codec.clipped for codec in masked.values())}")


if __name__ == "__main__":
    main()
