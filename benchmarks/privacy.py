"""What privacy costs on the three hospitals, through the product's own methods, codecs and noise.

`noise` needs the four sites, a public set, and the --features folder of a run of dr-best. `findings` needs
the sites idrid, rahim and odir_more. The others need the three training sites.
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
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ocufed import load_study
from ocufed.cli import options
from ocufed.data.folds import stable_split
from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.data.targets import targets_of
from ocufed.messages import TaskConfig
from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import blank_head, rows_by_finding
from ocufed.release import release_of
from ocufed.study.classes import head_sizes, positive_rows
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


def public_basis(study, cache, public):
    """Return the summary of the study's public set, as its first site makes it."""
    wanted = study.arms["federated"].public
    if wanted.name not in public:
        raise click.UsageError(f"Add --public {wanted.name}=FOLDER.")
    rows = SiteData(public[wanted.name], study).rows.assign(site=study.sites[0])
    return wanted.summary(cache.of(rows), HeadFitter(study.train, [2], rows[rows["target"] >= 0], cache))


def private_head(study, cache, train, basis=None, shared_noise=False):
    """Return the head of the method's own loop, with a function call in place of each task."""
    method, sizes = study.arms["federated"].method, head_sizes(study.task)
    images = [HeadFitter(study.train, sizes, rows, cache) for _, rows in train.groupby("site")]
    # The part of a site's whole variance that its peers count on. It adds no more to a finding that it lacks.
    part = 1 / max(len(images) - 1, 1)
    lacking = [(each.targets < 0).all(axis=0) for each in images]

    def next_round(task, tensors):
        # One draw stands for the sum of the sites' noises, since drawing takes most of the time.
        scale = np.sqrt(
            sum(np.where(method.rows_about(task, sizes, lacks) | shared_noise, part, 1) for lacks in lacking)
        )
        total = sum(method.answer(task, tensors, each).update["sum"] for each in images)
        noised = scale * add_noise(total / scale, sigma_of(study) / math.sqrt(method.share(task)))
        return 0, {"sum": noised / len(images)}

    sites = SimpleNamespace(
        count=len(images),
        sigma=sigma_of(study),
        sizes=sizes,
        positive=positive_rows(study.task),
        may_calibrate=True,
        public_basis=lambda name: basis,
        next_round=next_round,
    )
    return method.solve(sites, blank_head(sum(sizes), images[0].features.shape[1]), study.train).weights


def probabilities(head, features):
    return head_probabilities(head, torch.from_numpy(features).double(), [2])


def figures(head, cache, rows):
    """Return each site's AUC, the training sites' mean, and the calibration slope over their test images."""
    rows = rows.assign(score=probabilities(head, cache.of(rows))[:, 1])
    by_site = {site: roc_auc_score(each["target"], each["score"]) for site, each in rows.groupby("site")}
    external, own = by_site.pop("aptos"), rows[rows["site"] != "aptos"]
    fit = LogisticRegression(C=np.inf).fit(logit(own[["score"]].clip(1e-12, 1 - 1e-12)), own["target"])
    return by_site | {"mean": np.mean(list(by_site.values())), "aptos": external, "slope": fit.coef_.item()}


@main.command()
@options.sites
@options.public
@options.changes
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--draws", default=5, show_default=True)
def noise(sites, public, changes, features, draws):
    """Each draw has a secret split, which the exact head of dr-best shares. Loss is against that head."""
    best, private = load_study("dr-best"), load_study("dr-private", changes)
    exact_cache, cache = cache_of(best, features), cache_of(private, features)
    basis = public_basis(private, cache, public)
    heads = {
        "epsilon 8": (8, basis, False),
        "epsilon 3": (3, basis, False),
        "epsilon 3, shared noise": (3, basis, True),
        "epsilon 3, no public set": (3, None, False),
        "epsilon 1": (1, basis, False),
    }
    rows = pd.concat(SiteData(folder, best).rows.assign(site=site) for site, folder in sites.items())
    rows, results = rows[rows["target"] >= 0], []
    for _ in range(draws):
        key = secrets.token_bytes(32)
        split = np.where(
            rows["site"] == "aptos", "test", [stable_split(p, key) for p in rows["site"] + rows["patient"]]
        )
        train, test = rows[split == "train"], rows[split == "test"]
        images = HeadFitter(best.train, [2], train, exact_cache)
        exact = ExactHead().solve_alone(images, blank_head(2, images.features.shape[1]), best.train).weights
        found = {"exact": figures(exact, exact_cache, test), "public set alone": figures(basis, cache, test)}
        for name, (epsilon, used, shared_noise) in heads.items():
            study = load_study("dr-private", [*changes, f"privacy.epsilon={epsilon}"])
            found[name] = figures(private_head(study, cache, train, used, shared_noise), cache, test)
        for name, each in found.items():
            results.append({"head": name, **each, "loss": found["exact"]["mean"] - each["mean"]})
    by_head = pd.DataFrame(results).groupby("head", sort=False)
    click.echo(by_head.agg(["mean", "std"]).round(3).to_string())
    click.echo(by_head[["loss", "slope"]].agg(["min", "max"]).round(3).to_string())


@main.command()
@options.sites
@options.changes
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--draws", default=10, show_default=True)
def backbones(sites, changes, features, draws):
    """dr-private without public set on each DINOv2, with the same splits, as the mean of the sites' AUCs."""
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


def finding_figures(study, head, cache, rows):
    """Return each finding's AUC and calibration slope, over all the photographs that have its label."""
    sizes, found = head_sizes(study.task), {}
    scores = head_probabilities(head, torch.from_numpy(cache.of(rows)).double(), sizes)
    for name, own, target in zip(
        study.task.findings, rows_by_finding(sizes), targets_of(rows).T, strict=True
    ):
        ill, score = target[target >= 0], scores[target >= 0, own][:, 1:].clip(1e-12, 1 - 1e-12)
        slope = LogisticRegression(C=np.inf).fit(logit(score), ill).coef_.item()
        found |= {("AUC", name): roc_auc_score(ill, score), ("slope", name): slope}
    return found


@main.command()
@options.sites
@options.changes
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--draws", default=5, show_default=True)
@click.option("--split", type=click.Choice(["test", "validation"]), default="test", show_default=True)
def findings(sites, changes, features, draws, split):
    """Four findings without a public set: the exact head, one private study of all, and one of each."""
    wanted = {
        "retinopathy": "{labels: referable}",
        "oedema": "{column: Risk of macular edema, positive: [1, 2]}",
        "cataract": "{column: cataract, positive: [1, yes]}",
        "glaucoma": "{column: glaucoma, positive: [1, yes]}",
    }

    def study_of(preset, names, *more):
        listed = ", ".join(f"{name}: {wanted[name]}" for name in names)
        where = [f"sites=[{', '.join(sites)}]", "external=[]"]
        return load_study(preset, [f"task.findings={{{listed}}}", *where, *more])

    def rows_of(study, key, name):
        each = (SiteData(folder, study) for folder in sites.values())
        rows = pd.concat(
            data.rows[data.is_labelled].assign(site=site) for site, data in zip(sites, each, strict=True)
        )
        return rows[[stable_split(patient, key) == name for patient in rows["site"] + rows["patient"]]]

    best, together = study_of("dr-best", wanted), study_of("dr-private", wanted, *changes)
    exact_cache, cache, results = cache_of(best, features), cache_of(together, features), []
    for _ in range(draws):
        key, alone = secrets.token_bytes(32), {}
        train, test = rows_of(best, key, "train"), rows_of(best, key, split)
        images = HeadFitter(best.train, head_sizes(best.task), train, exact_cache)
        blank = blank_head(sum(images.sizes), images.features.shape[1])
        exact = ExactHead().solve_alone(images, blank, best.train).weights
        for name in wanted:
            study = study_of("dr-private", [name], *changes)
            head = private_head(study, cache, rows_of(study, key, "train"))
            alone |= finding_figures(study, head, cache, rows_of(study, key, split))
        found = {
            "exact": finding_figures(best, exact, exact_cache, test),
            "one study": finding_figures(together, private_head(together, cache, train), cache, test),
            "a study each": alone,
        }
        results.append(pd.DataFrame(found))
    click.echo(pd.concat(results).groupby(level=[0, 1]).agg(["mean", "std"]).round(3).to_string())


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
