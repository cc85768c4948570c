"""The same FedAvg study by a bare PyTorch loop, stock NVFlare, Flower and Ocufed, by turns.

Give the four sites of the three-hospital study. Run it on a quiet Linux machine, under scripts/offline.sh,
once the weights are fetched and benchmarks/federation/flower.sh has made Flower's environment.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import click
import pandas as pd
import torch
from safetensors.numpy import save_file

import ocufed
from measure import measure
from ocufed.cli import options
from ocufed.data.site import SiteData
from ocufed.site.memory import ALLOCATOR
from ocufed.stored.runs import read_run
from ocufed.study.planner import plan_study
from ocufed.training.device import choose_device
from ocufed.training.start import fresh_weights
from site_data_prep.tables import read_csv, write_csv

HERE = Path(__file__).resolve().parent
CONTENDERS = ("bare", "flare", "flower", "ocufed")
STUDY = "three-hospitals"
FEDAVG_ALONE = ["arms={fedavg: {strategy: fedavg}}", "train.rounds=3", "train.keep=last"]
_PRESET = ocufed.load_study("dr-tuned")
_MAE = "pretrain={method: mae, rounds: 3, lr: 0.00002, augment: {crop: 1, colour_jitter: 0}}"
# dr-tuned's first fold, as far as the others can do the same: they have one rate, and no grades.
_TUNED = [
    *(
        f"{block}={getattr(_PRESET, block).model_dump_json(exclude_unset=True)}"
        for block in ("model", "train")
    ),
    "finetune={grades: false, warmup_epochs: 0, lr: 0.00001}",
    "external=[]",
]
CASES = {
    "tuned": _TUNED,
    "adapters": [*_TUNED, "finetune.rank=16"],
    "resnet18": [],
    "resnet50": ["model.name=resnet50", "model.size=900", "train.batch_size=4"],
    # A study cannot end at pretraining, so Ocufed alone also fits a head, which counts as its start-up.
    "mae": ["model.name=vit_base_mae", _MAE, "model.trainable=head", "train.optimizer=lbfgs"],
}


def shortened(folder, images, out):
    """A copy of the site that lists so many of its images."""
    shutil.copytree(folder, out, copy_function=os.symlink)
    manifest = read_csv(out / "manifest.csv")
    (out / "manifest.csv").unlink()
    write_csv(out / "manifest.csv", manifest.sample(min(images, len(manifest)), random_state=0).sort_index())
    return out


def timed_stage(study):
    return next(each for each in plan_study(study).stages.values() if not each.method.reads_features)


def describe_work(study, sites, out, defaults):
    stage, device = timed_stage(study), choose_device(study.compute)
    data = {name: SiteData(folder, study, name in study.external) for name, folder in sites.items()}
    save_file(fresh_weights(study, stage, pretrained=True), out / "start.safetensors")

    def rows(split, names):
        return {name: data[name].split(0, split)[["path", "target"]].to_numpy().tolist() for name in names}

    return {
        "train": rows("train", study.sites),
        "validation": rows("validation", study.sites),
        "test": rows("test", study.all_sites),
        "model": stage.model.model_dump(mode="json"),
        "method": stage.objective,
        "fit": stage.fit.model_dump(mode="json"),
        "start": str(out / "start.safetensors"),
        "device": device.device.type,
        "bfloat16": device.bfloat16 and not defaults,
        "threads": torch.get_num_threads(),
    }


def run_ocufed(sites, changes, out, features):
    """Returns its usage, the time at which each round ended, the bytes sent and the external AUC."""
    ends, record = {}, out / "run/summaries/run.json"

    def watch():
        stages = json.loads(record.read_bytes())["stages"] if record.exists() else {}
        ends.setdefault(len(stages[key]["rounds"]) if key in stages else 0, time.time())

    study = ocufed.load_study(STUDY, changes)
    key = timed_stage(study).key
    command = [sys.executable, "-m", "ocufed", "simulate", STUDY, "--out", "run", "--min-cell", "1"]
    command += [
        *(f"--site={name}={folder}" for name, folder in sites.items()),
        *(f"--set={c}" for c in changes),
        *([f"--features={features}"] if features else []),
    ]
    usage = measure(command, os.environ, out / "log", watch)
    traffic = [each for totals in read_run(out / "run").traffic.values() for each in totals]
    aucs = ocufed.read_results(out / "run").query("metric == 'auc' and site == 'aptos'")["value"]
    return usage, ends, sum(each.bytes for each in traffic if each.kind == "weights"), next(iter(aucs), None)


def run_other(name, python, spec, out):
    (out / "work.json").write_text(json.dumps(spec | {"out": str(out)}))
    paths = [HERE, *(Path(ocufed.__file__).parents[i] for i in (1, 2)), os.environ.get("PYTHONPATH", HERE)]
    environment = os.environ | {
        "OCUFED_BENCHMARK": str(out / "work.json"),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "FLWR_TELEMETRY_ENABLED": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    if name == "flare":
        # Its sites run at once, so each gets its share of the cores.
        environment["OMP_NUM_THREADS"] = str(max(1, spec["threads"] // len(spec["train"])))
    if name == "bare":
        # The allocator's settings that Ocufed's sites use.
        environment |= ALLOCATOR | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
    usage = measure([python, HERE / f"{name}.py"], environment, out / "log")
    notes = [json.loads(line) for line in (out / "notes.jsonl").read_text().splitlines()]
    ends = {each["round"]: each["time"] for each in notes if "round" in each}
    return usage, ends, sum(each.get("sent", 0) for each in notes), notes[-1].get("auc")


def compare(sites, changes, out, case, images, repeats, contenders, defaults, flower, features=None):
    """Return a row of figures for each run of each contender."""
    out.mkdir(parents=True)
    sites = {name: folder.resolve() for name, folder in sites.items()}
    if images:
        sites = {name: shortened(folder, images, out / "sites" / name) for name, folder in sites.items()}
    changes = [*FEDAVG_ALONE, *CASES[case], *changes]
    study = ocufed.load_study(STUDY, changes)
    spec, results = describe_work(study, sites, out, defaults), []
    click.echo(choose_device(study.compute).describe())
    rounds = spec["fit"]["rounds"]
    for repeat in range(repeats):
        for name in contenders:
            (folder := out / f"{name}-{repeat}").mkdir()
            python = flower.absolute() / "bin/python" if name == "flower" else sys.executable
            started = time.time()
            usage, ends, sent, auc = (
                run_ocufed(sites, changes, folder, features)
                if name == "ocufed"
                else run_other(name, python, spec, folder)
            )
            a_round = (ends[rounds] - ends[1]) / (rounds - 1)
            processor = usage.processor_seconds_at(ends[rounds]) - usage.processor_seconds_at(ends[1])
            figures = {
                "round s": a_round,
                "round, processor s": processor / (rounds - 1),
                "the rest s": usage.seconds - rounds * a_round,
                "to the last round s": ends[rounds] - started,
                "total s": usage.seconds,
                "peak GB": usage.peak_bytes / 1e9,
                "sent MB": sent / 1e6,
                "AUC": auc if spec["method"] == "classify" and auc is not None else float("nan"),
            }
            results.append({"contender": name} | figures)
            click.echo(f"{name:8}" + "  ".join(f"{key} {value:.3f}" for key, value in figures.items()))
            pd.DataFrame(results).to_csv(out / "results.csv", index=False)
    return pd.DataFrame(results)


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
@click.option("--case", type=click.Choice(list(CASES)), default="resnet18", show_default=True)
@click.option("--images", type=int, help="Use only so many images of each site.")
@click.option("--repeats", default=3, show_default=True)
@click.option("--only", multiple=True, type=click.Choice(CONTENDERS))
@click.option("--defaults", is_flag=True, help="Leave the peers in float32, as their tutorials are.")
@click.option("--flower", type=click.Path(path_type=Path), default=".venv/flower", show_default=True)
def main(sites, changes, out, case, images, repeats, only, defaults, flower):
    results = compare(sites, changes, out, case, images, repeats, only or CONTENDERS, defaults, flower)
    by_contender = results.groupby("contender", sort=False)
    click.echo(f"\nMedian\n{by_contender.median().round(3).to_string()}")
    spread = by_contender.max() - by_contender.min()
    click.echo(f"\nSpread (largest less smallest)\n{spread.round(3).to_string()}")
    if "ocufed" in by_contender.groups:
        ratios = by_contender.median() / by_contender.median().loc["ocufed"]
        click.echo(f"\nAs a multiple of Ocufed's\n{ratios.round(2).to_string()}")


if __name__ == "__main__":
    main()
