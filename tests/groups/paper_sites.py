"""Sites that are only a manifest, and a study in which nothing trains: each site's release does the rest."""

import uuid
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import softmax

from ocufed.data.targets import targets_of
from ocufed.evaluation.findings import evaluate
from ocufed.messages import TaskConfig
from ocufed.release.plain import PlainRelease
from ocufed.release.release import SiteRun
from ocufed.stored.scores import ScoreFiles
from ocufed.study.classes import head_sizes
from ocufed.study.loading import read_study_file
from ocufed.study.planner import folds_of
from ocufed.study.policy import Policy, SiteSettings
from site_data_prep.site import Preprocessing, SiteInfo, write_info
from site_data_prep.tables import write_csv
from small_sites import STUDY

HEAD = {
    "model": STUDY["model"] | {"trainable": "head"},
    "train": {"optimizer": "lbfgs", "rounds": 100},
}


def draw_patients(site, count, rng, prevalence=0.4, second_eye=0.0, first=0):
    """Synthetic rows. The first patients are the diseased ones, and one second eye in ten is healthy."""
    rows = []
    for number in range(first, first + count):
        ill = number - first < round(prevalence * count)
        grade = rng.choice([2, 3, 4], p=[0.6, 0.3, 0.1]) if ill else rng.choice([0, 1], p=[0.8, 0.2])
        about = {"sex": rng.choice(["female", "male"]), "age": str(int(rng.normal(58, 11)))}
        for eye in "LR"[: 1 + (rng.random() < second_eye)]:
            label = 0 if eye == "R" and rng.random() < 0.1 else grade
            name = f"{site}-{number}"
            files = {"image": f"images/{name}{eye}.png", "source": f"{name}{eye}.jpg"}
            rows.append(files | {"patient": name, "label": str(label), "eye": eye} | about)
    return pd.DataFrame(rows)


def study_of(sites, **settings):
    return read_study_file(STUDY | {"sites": list(sites)} | settings).study


class Hospitals:
    def __init__(self, folder, min_cell):
        self.folder, self.min_cell = folder, min_cell

    def settings(self, site, table):
        folder = self.folder / site / "site"
        folder.mkdir(parents=True, exist_ok=True)
        write_csv(folder / "manifest.csv", table)
        prepared = Preprocessing(images="fundus", method="none")
        write_info(folder, SiteInfo(preprocessing=prepared, grading_scale="icdr", has_patient_ids=True))
        places = {"output": self.folder / site / "results", "ledger": self.folder / site / "ledger"}
        policy = Policy(min_cell=self.min_cell, label_columns=tuple(table))
        return SiteSettings(folder=folder, policy=policy, **places)

    def run(self, study, tables, reader=None, run=None, forge=lambda covers: covers):
        """Return the figures, of the only finding or else of all, and each site's data as it settled them."""
        run, rng = run or str(uuid.uuid4()), np.random.default_rng(0)
        sites = {name: SiteRun(name, self.settings(name, tables[name]), run) for name in study.sites}
        releases = {name: PlainRelease(study) for name in sites}
        data = {name: releases[name].open_data(site) for name, site in sites.items()}
        covers = {name: releases[name].counts(site, data[name])["covers"] for name, site in sites.items()}
        config = TaskConfig(run=run, step=0, round=0, covers=forge(covers))
        if any(covers.values()):
            for task in ("describe", "moments"):
                for name, site in sites.items():
                    releases[name].note_task(site, None, task, config, {})
            for finding in [*study.task.by_name, None] if reader else ():
                training = {
                    name: {k: _training(each, finding, k) for k in folds_of(study)}
                    for name, each in data.items()
                }
                reader.read_sums(training, study.privacy.secure_aggregation)
        tested = {name: _score(data[name], releases[name].run_folder(sites[name]), rng) for name in sites}

        def ask(requests):
            asked = config.model_copy(update={"requests": requests})
            answers = {name: releases[name].summarise(sites[name], data[name], asked) for name in requests}
            return {name: each.documents["statistics"] for name, each in answers.items()}

        labellers = {f: [name for name in sites if f in data[name].findings] for f in study.task.by_name}
        # These sites have no photographs to measure.
        with patch("ocufed.release.plain.traits_of", return_value={}):
            found = evaluate(study, labellers, ask)
        for name, whole in data.items() if reader else ():
            for finding in whole.findings:
                each = whole.about(finding)
                cases = each.manifest.assign(target=each.rows["target"])
                cases = cases[each.is_labelled & ~cases["patient"].isin(each.held_back)]
                splits = [
                    each.split_of_row(k).set_axis(each.manifest["source"])
                    for k in range(study.evaluation.folds)
                ]
                scored = tested[name].assign(called=tested[name][f"called {finding}"])
                figures = found.findings[finding].sites[name]
                reader.read_figures(name, figures, cases, scored, splits, each.classes.positive)
        self.tested = tested
        return found if study.task.findings else found.findings[study.task.name], data


def _named(data, rows):
    return rows.assign(source=data.manifest["source"][rows.index])


def _training(data, finding, fold):
    """A finding's training rows. None stands for the moments, in which all are of one class."""
    if finding is None:
        return _named(data, data.split(fold, "train")).assign(target=0)
    return _named(data, data.about(finding).split(fold, "train"))


def _score(data, folder, rng):
    """Write the scores of a model that is right four times in five, and return them."""
    tables = []
    for fold in range(data.study.evaluation.folds):
        rows, parts, called = _named(data, data.split(fold, "test")), [], {}
        for (finding, each), target in zip(data.by_finding.items(), targets_of(rows).T, strict=True):
            guess = target + rng.normal(size=len(rows)) * 0.6
            parts.append(softmax(-((guess[:, None] - np.arange(len(each.classes.names))) ** 2), axis=1))
            called[f"called {finding}"] = parts[-1][:, each.classes.positive].sum(axis=1) >= 0.5
        table = rows.drop(columns="path").assign(
            split="test", arm="fedavg", model="global", fold=fold, case=rows.index
        )
        table[[f"p_{k}" for k in range(sum(head_sizes(data.study.task)))]] = np.hstack(parts)
        ScoreFiles(folder).write("fedavg", "global", fold, table)
        tables.append(table.assign(**called))
    return pd.concat(tables)
