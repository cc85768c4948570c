"""Recipes for `finetune` against their own exact head, with each of the three hospitals left out in turn.

Give the three training sites, and odir_more for the recipe that adds it. aptos is never read. A figure is the
AUC at a hospital that had no part in training, and the gain in their mean has a paired 95% interval by
patient. It needs a GPU, or hours for each recipe. Rounds and scores are kept in --keep, so the same
command goes on where it was stopped, also on another machine.
"""

import hashlib
import os
import shutil
from functools import cache
from pathlib import Path

import click
import numpy as np
import pandas as pd

from ocufed import load_study
from ocufed.cli import options
from ocufed.data.grades import with_grades
from ocufed.data.site import SiteData
from ocufed.site.memory import reusing_memory
from ocufed.stored.checkpoints import Checkpoints, read_arrays, write_arrays
from ocufed.study.planner import plan_study
from ocufed.study.policy import FEATURES
from ocufed.training.start import fresh_weights
from rounds import after_rounds, scores_of, solved_head
from search import paired_gain

HOSPITALS = ("idrid", "rahim", "odir")
MORE = "odir_more"
HOSPITAL_OF = {MORE: "odir"}
NO_CAMERAS = "{zoom: 0, gamma: 0, brightness: 0, colour_balance: 0, saturation: 0, low_resolution: 0}"
FAST = "finetune.lr=0.00002"
ONE_ROUND = ("finetune.rounds=1", "finetune.warmup_epochs=0.333")
MORE_PATIENTS = f"sites=[{', '.join((*HOSPITALS, MORE))}]"
BASE = ("model.name=dinov2_base", "train.penalty=2000")
LARGE = (
    "model={name: vit_large_patch14_dinov2, pretrained: facebook/dinov2-large}",
    "model.layers=[12, 16, 18, 20, 22, 24]",
    "train.penalty=2700",
)
# Changes to dr-tuned, the cheapest questions first.
RECIPES = {
    "defaults": (),
    "224 px": ("model.size=224",),
    "1 round": ONE_ROUND,
    "1 round, no grades": (*ONE_ROUND, "finetune.grades=false"),
    "1 round, only turns": (*ONE_ROUND, f"finetune.augment={NO_CAMERAS}"),
    "1 round, more patients": (*ONE_ROUND, MORE_PATIENTS),
    "4 blocks, rate 2e-5": ("finetune.blocks=4", FAST),
    "adapters": ("finetune.rank=16",),
    "pooled": ("arms.only.strategy=pooled",),
    "no grades": ("finetune.grades=false",),
    "only turns": (f"finetune.augment={NO_CAMERAS}",),
    "full resolution": ("finetune.augment.low_resolution=0",),
    "rate 2e-6": ("finetune.lr=0.000002",),
    "rate 2e-5": (FAST,),
    "6 rounds": ("finetune.rounds=6",),
    "16 rounds": ("finetune.rounds=16",),
    "more patients": (MORE_PATIENTS,),
    "registers": ("model.name=dinov2_small_registers",),
    "448 px": ("model.size=448",),
    "base": BASE,
    "base, 448 px": (*BASE, "model.size=448"),
    "large": LARGE,
    "large, 448 px": (*LARGE, "model.size=448"),
}


class Trial:
    """One recipe, whose rounds and scores are kept under a digest of its settings and its labelled rows."""

    def __init__(self, changes, folders, features, keep, share):
        self.study = load_study("dr-tuned", ["arms={only: {strategy: fedavg}}", *changes])
        self.head, self.tuning = plan_study(self.study).steps[:2]
        self._features = {site: features / site / FEATURES for site in self.study.sites}
        self.rows = pd.concat(self._rows_at(site, folders[site], share) for site in self.study.sites)
        described = self.study.model_dump_json(include={"arms", "sites", "seed"})
        described += self.rows.assign(path=self.rows["path"].map(os.path.basename)).to_csv(index=False)
        self._keep = keep / hashlib.sha256(described.encode()).hexdigest()[:12]

    def _rows_at(self, site, folder, share):
        data = SiteData(folder, self.study)
        rows = with_grades(data.rows[data.is_labelled], data, self.tuning)
        patient, names = pd.factorize(rows["patient"], sort=True)
        rows = rows[(np.random.default_rng(0).random(len(names)) < share)[patient]]
        return rows.assign(
            site=site, hospital=HOSPITAL_OF.get(site, site), patient=site + "/" + rows["patient"]
        )

    def has_scores(self, hospital):
        return self._file(hospital).exists()

    def scores(self, hospital):
        """Return its own site's rows, with the `head` and `tuned` scores of models that never saw it."""
        tested, rounds = self.rows[self.rows["site"] == hospital], self._keep / hospital
        if not self.has_scores(hospital):
            scores = self._scores_after(self.rows[self.rows["hospital"] != hospital], tested, rounds)
            write_arrays(self._file(hospital), {"scores": scores})
            shutil.rmtree(rounds)
        return tested.assign(**read_arrays(self._file(hospital))["scores"])

    def _scores_after(self, rows, tested, rounds):
        study = self.study
        backbone = fresh_weights(study, self.head, pretrained=True)
        solved, fitter = solved_head(study, self.head.model, self.head.fit, backbone, rows, self._features)
        start = fresh_weights(study, self.tuning, pretrained=True) | solved
        tuned = after_rounds(
            study, self.tuning, start, rows.assign(site=rows["hospital"]), Checkpoints(rounds)
        )
        return {
            "head": fitter.probabilities(solved, tested)[:, 1],
            "tuned": scores_of(study, self.tuning, tuned, tested),
        }

    def _file(self, hospital):
        return self._keep / f"scores-at-{hospital}.safetensors"


def line(parts, column, rivals, rivals_column):
    """Return each hospital's AUC by one column of scores, their mean, and its gain over the rival's."""
    rows, rival = pd.concat(parts), np.concatenate([each[rivals_column] for each in rivals])
    truth, patient = rows["target"].to_numpy() == 1, pd.factorize(rows["patient"])[0]
    sides = [(rows["site"] == site).to_numpy() for site in rows["site"].unique()]
    return paired_gain(rival, rows[column].to_numpy(), truth, patient, sides)


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--keep", required=True, type=click.Path(path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(RECIPES)))
@click.option("--left-out", multiple=True, default=HOSPITALS, type=click.Choice(HOSPITALS))
@click.option("--share", default=1.0, show_default=True, help="Of the patients, for a quicker look.")
@click.option(
    "--against",
    "rival",
    default="defaults",
    show_default=True,
    type=click.Choice(list(RECIPES)),
    help="A recipe to compare with too, if --keep has its scores.",
)
def main(sites, changes, features, keep, only, left_out, share, rival):
    trial = cache(lambda name: Trial([*RECIPES[name], *changes], sites, features, keep, share))
    click.echo(f"Left out: {', '.join(left_out)}")
    for name in only or [name for name in RECIPES if MORE in sites or MORE_PATIENTS not in RECIPES[name]]:
        with reusing_memory():
            parts = [trial(name).scores(hospital) for hospital in left_out]
        click.echo(
            f"{name:24}{line(parts, 'tuned', parts, 'head')} over its head, {sum(map(len, parts))} images"
        )
        if name != rival and all(map(trial(rival).has_scores, left_out)):
            usual = [trial(rival).scores(hospital) for hospital in left_out]
            click.echo(f"{'':24}{line(parts, 'tuned', usual, 'tuned')} over {rival}")


if __name__ == "__main__":
    main()
