"""Wrote 0e692c5.tar.xz, with that commit's `custom/`, root and `tests/` on PYTHONPATH. All is synthetic.

It holds what that release writes and 4ffec62 did not.

Usage: python write_0e692c5.py EMPTY_FOLDER
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import ocufed
from in_process import Federation, PowerCut
from ocufed.cli.main import main
from ocufed.demo.drawing import HOSPITALS, draw_fundus
from ocufed.federation.kit.poc import _provision
from site_data_prep.digests import content_mark

HERE = Path(__file__).resolve().parent
FINAL = "runs/masked/models/head/final.safetensors"


def run(line):
    main(line.split(), standalone_mode=False)


def write_site(name, patients, seed):
    rng, folder, rows = np.random.default_rng(seed), Path("photographs", name), []
    folder.mkdir(parents=True)
    camera = HOSPITALS.get(name, HOSPITALS["north"])
    for patient in range(patients):
        for shot in "ab"[: 1 + (patient < 6)]:
            image = Image.fromarray(camera.photograph(draw_fundus(bool(patient % 2), rng), rng))
            image.thumbnail((96, 96))
            image.save(folder / f"p{patient:02}{shot}.jpg", quality=80)
            rows.append([f"p{patient:02}{shot}.jpg", f"p{patient}", "0213"[patient % 4], "ffmm"[patient % 4]])
    pd.DataFrame(rows, columns=["image", "patient", "grade", "sex"]).to_csv(f"{folder}.csv", index=False)
    run(f"prepare fundus {folder} --labels {folder}.csv --out sites/{name} --size 32")


def review_and_withdraw():
    """The site `clinic` gets corrections as review.html saves them, and then loses patient p3."""
    lines = ["source,action,crop_x,crop_y,crop_w,crop_h,turn,angle,blank,time,photograph"]
    for source, decision in {
        "p00a.jpg": "exclude,,,,,,,",
        "p01a.jpg": "crop,20,8,56,56,0,15,oval",
        "p02a.jpg": "accept,,,,,,,",
    }.items():
        mark = content_mark(Path("photographs/clinic", source))
        lines.append(f"{source},{decision},2026-01-05T10:00:00.000Z,{mark}")
    Path("sites/clinic/corrections.csv").write_text("\n".join(lines))
    run("prepare fundus photographs/clinic --out sites/clinic")
    run(f"validate {FINAL} --site clinic=sites/clinic --out runs/validation --min-cell 2")
    run("withdraw sites/clinic p3 --results runs/validation --yes")


def write_kits(name, study, sites, *changes, last_round=None, **policy):
    """Kits that ran a study, or lost power after `last_round` of it. They keep no key."""
    federation = Federation(Path(name).resolve(), sites, policy=policy)

    def cut(site, task, config, shareable):
        if task in ("train", "gradient") and last_round and config.round > last_round:
            raise PowerCut

    federation.before = cut
    with contextlib.suppress(PowerCut):
        federation.run(study, *changes)
    Path(name, "job.json").write_text(json.dumps({"id": federation.job_id}))
    for pattern in ("*/local/*.yaml", "*/startup/*", "*/results/*/errors.html", "*/results/*/models/*/*"):
        for path in Path(name).glob(pattern):
            path.unlink()
    return federation


def flags(command):
    if hasattr(command, "list_commands"):
        return {name: flags(command.get_command(None, name)) for name in command.list_commands(None)}
    return {each.opts[0]: list(getattr(each.type, "choices", ())) for each in command.params}


def write_all():
    Path("studies").mkdir()
    for name in ("masked", "private"):
        shutil.copy(HERE / "studies" / f"{name}.yaml", "studies")
    for seed, (name, patients) in enumerate({"north": 48, "south": 44, "coast": 20, "clinic": 16}.items()):
        write_site(name, patients, seed)
    sites = {name: Path("sites", name).resolve() for name in ("north", "south", "coast")}

    ocufed.simulate("studies/masked.yaml", sites, "runs/masked", min_cell=2)
    private = write_kits("private-kits", "studies/private.yaml", sites, total_epsilon=5)
    shutil.move(private.download, "runs/private")
    run("report runs/private")
    write_kits("unfinished-masked", "studies/masked.yaml", sites, last_round=1)
    write_kits("unfinished-head", "studies/masked.yaml", sites, "arms.network=null", last_round=4)
    write_kits("unfinished-private", "studies/private.yaml", sites, last_round=6, total_epsilon=5)
    run(f"adapt {FINAL} sites/coast --out adapted.safetensors --sensitivity 0.8")
    run(f"export {FINAL} --out exported.onnx")
    review_and_withdraw()

    # One model of each kind stays, with its scores.
    Path("predictions").mkdir()
    models = {
        "final": FINAL,
        "personalized": "runs/masked/sites/north/models/network/personalized-final.safetensors",
        "adapted": "adapted.safetensors",
        "private": "runs/private/models/private/fold-0.safetensors",
    }
    for name, model in models.items():
        ocufed.predict(model, "photographs/coast", f"predictions/{name}.csv")
    Path("predictions/models.json").write_text(json.dumps(models))
    for pattern in ("**/*.safetensors", "**/flare.log", "**/errors.html", "*/figures/*", "*/report.html"):
        for path in set(Path("runs").glob(pattern)) - set(map(Path, models.values())):
            path.unlink()

    # A kit's settings, without its keys.
    _provision(["north"], Path("kits").resolve(), 8002)
    run("site setup kits/poc/prod_00/north sites/north")
    shutil.copytree("kits/poc/prod_00/north/local", "kit/north/local")
    shutil.rmtree("kits")
    Path("flags.json").write_text(json.dumps(flags(main)))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_all()
    with tarfile.open(HERE / "0e692c5.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)
