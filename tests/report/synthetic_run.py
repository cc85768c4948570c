"""The summaries of a finished run, made from seeded synthetic scores."""

import json

import numpy as np
import yaml

from evaluation.synthetic_scores import make_sites, run_exchanges
from ocufed.evaluation.record import StudyEvaluation
from ocufed.stored import runs
from ocufed.stored.plans import StoredPlan
from ocufed.stored.upgrades.format_1_plan import format_1_plan
from ocufed.study import records
from ocufed.study.plan import trainers
from ocufed.study.planner import plan_study
from site_data_prep.site import Preprocessing

VERSIONS = {"ocufed": "0.0.7", "nvflare": "2.9.0"}


def describe(study, scores):
    rows = scores.predictions
    folds = []
    for fold in range(study.evaluation.folds):
        tested = (
            len(scores.cases)
            if rows.empty
            else rows.query(f"split == 'test' and fold == {fold}")["case"].nunique()
        )
        rest = len(scores.cases) - tested
        folds.append(records.SplitSizes(train=rest - rest // 8, validation=rest // 8, test=tested))
    return records.SiteDescription(
        preprocessing=Preprocessing(images="fundus", method="field_of_view"),
        grading_scale="icdr",
        has_patient_ids=True,
        kept=len(scores.cases) + 9,
        excluded={"the file cannot be read": 7, "no row in the sheet": 12},
        unlabelled=9,
        outside_scheme=0,
        folds=folds,
        min_cell=5,
        releases_models=study.share_local_models,
        machine=records.Machine(
            device="cpu", processor="Test CPU", threads=2, precision="float32", versions={"torch": "2.14.1"}
        ),
    )


def stage_record(study, stage, rng):
    sites, rounds = trainers(study, stage), []
    for number in range(1, stage.fit.rounds + 1):
        loss = 0.3 + 0.4 / number
        right = {site: int(60 * (1 - loss / 2)) + int(rng.integers(4)) for site in sites}
        rounds.append(
            runs.RoundRecord(
                number=number,
                training={s: records.Training(loss=loss * rng.uniform(0.8, 1), images=400) for s in sites},
                validation={
                    site: records.Validation(
                        loss=loss * rng.uniform(0.9, 1.3),
                        images=60,
                        correct=right[site] if stage.objective == "classify" else None,
                    )
                    for site in sites
                },
                seconds=20.0,
            )
        )
    kept = dict.fromkeys(sites if stage.at_sites else [records.GLOBAL], stage.fit.rounds)
    return runs.StageRecord(rounds=rounds, kept=kept, finished=True)


def write_run(folder, study, sites=None, edit=None, evaluation=None, released=False):
    """`edit` may change the record before it is written. `released` writes it as 4ffec62 did."""
    sites = sites or make_sites(study)
    plan, rng = plan_study(study), np.random.default_rng(0)
    traffic = [
        records.Traffic(kind="weights", messages=24, bytes=1_074_000_000),
        records.Traffic(kind="statistics", messages=2, bytes=48_200),
        records.Traffic(kind="description", messages=1, bytes=730),
    ]
    record = runs.RunRecord(
        plan=StoredPlan.of(plan),
        study=study,
        study_file=yaml.safe_dump(study.model_dump(mode="json", exclude_defaults=True), sort_keys=False),
        simulated=True,
        versions=VERSIONS,
        started="2026-01-05T09:00:00+00:00",
        finished="2026-01-05T10:30:00+00:00",
        sites={site: describe(study, scores) for site, scores in sites.items()},
        stages={key: stage_record(study, stage, rng) for key, stage in plan.stages.items()},
        steps_done=len(plan.steps),
        traffic={site: traffic[site in study.external :] for site in sites},
    )
    if edit:
        edit(record)
    runs.write_run(folder, record)
    if not isinstance(evaluation, StudyEvaluation):
        evaluation = StudyEvaluation(findings={study.task.name: evaluation or run_exchanges(study, sites)})
    runs.write_figures(folder, evaluation)
    if released:
        path = folder / runs.RUN_FILE
        path.write_text(json.dumps(as_first_release(json.loads(path.read_bytes()))))
    return folder


def as_first_release(run):
    old_keys = [step["key"] for step in format_1_plan(run["study"])["steps"] if "key" in step]
    records = list(run.pop("stages").values())
    for record in records:
        del record["from_init"]
        for each in record["rounds"]:
            each["mu"] = each.pop("settings").get("mu", 0.0)
    del run["plan"], run["init_trained_at"], run["grades_unchecked"]
    return run | {"format_version": 1, "phases": dict(zip(old_keys, records, strict=True))}
