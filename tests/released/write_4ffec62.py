"""Wrote 4ffec62.tar.xz, with that commit's `custom/`, root and `tests/` on PYTHONPATH. All is synthetic.

Usage: python write_4ffec62.py EMPTY_FOLDER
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
from ocufed.demo.cameras import HOSPITALS
from ocufed.demo.face import draw_eyes
from ocufed.demo.fundus import draw_fundus
from PIL import Image

import ocufed
from in_process import Federation, PowerCut
from ocufed.cli.main import main
from ocufed.federation.kit.poc import _provision

HERE = Path(__file__).resolve().parent
CORRECTIONS = """source,action,crop_x,crop_y,crop_w,crop_h,turn
p00a.jpg,exclude,,,,,
p01a.jpg,crop,8,4,40,36,90
p02a.jpg,accept,,,,,
"""


def run(line):
    main(line.split(), standalone_mode=False)


def write_site(name, kind, patients, seed):
    rng, folder, rows = np.random.default_rng(seed), Path("photographs", name), []
    folder.mkdir(parents=True)
    draw, labels = (draw_fundus, "0213") if kind == "fundus" else (draw_eyes, ["control", "ted"] * 2)
    camera = HOSPITALS.get(name, HOSPITALS["north"])
    for patient in range(patients):
        for shot in "ab"[: 1 + (patient < 6)]:
            image = Image.fromarray(camera.photograph(draw(bool(patient % 2), rng), rng))
            image.thumbnail((96, 96))
            image.save(folder / f"p{patient:02}{shot}.jpg", quality=80)
            rows.append([f"p{patient:02}{shot}.jpg", f"p{patient}", labels[patient % 4], "ffmm"[patient % 4]])
    pd.DataFrame(rows, columns=["image", "patient", "grade", "sex"]).to_csv(f"{folder}.csv", index=False)
    method = "--method none" * (kind == "face")
    run(
        f"prepare {kind} {folder} --labels {folder}.csv --out sites/{name} --size 32 {method}"
        " --corrections corrections.csv"
    )


def write_unfinished(sites):
    """Kits whose study lost power in SCAFFOLD's third round."""
    federation = Federation(Path("unfinished").resolve(), sites)

    def cut(site, task, order, shareable):
        if task == "train" and order.round == 3:
            raise PowerCut

    federation.before = cut
    dropped = [f"arms.{arm}=null" for arm in ("local", "pooled", "fedavg", "fedprox", "probe")]
    with contextlib.suppress(PowerCut):
        federation.run("studies/fundus.yaml", *dropped)
    Path("unfinished/job.json").write_text(json.dumps({"id": federation.job_id, "changes": dropped}))
    for settings in Path("unfinished").glob("*/local/*.yaml"):
        settings.unlink()


def flags(command):
    if hasattr(command, "list_commands"):
        return {name: flags(command.get_command(None, name)) for name in command.list_commands(None)}
    return {each.opts[-1]: list(getattr(each.type, "choices", ())) for each in command.params}


def write_all():
    shutil.copytree(HERE / "studies", "studies")
    Path("corrections.csv").write_text(CORRECTIONS)
    for seed, (name, patients) in enumerate({"north": 64, "south": 60, "coast": 20}.items()):
        write_site(name, "fundus", patients, seed)
    write_site("eyes", "face", 24, 9)
    sites = {name: Path("sites", name).resolve() for name in ("north", "south", "coast")}
    ocufed.simulate("studies/fundus.yaml", sites, "runs/fundus", min_cell=1)
    ocufed.simulate("studies/face.yaml", {"eyes": "sites/eyes"}, "runs/face", min_cell=2)
    run("job studies/fundus.yaml --out job")
    write_unfinished(sites)

    # One model of each kind stays, with its scores.
    Path("predictions").mkdir()
    models = {
        "global": ("runs/fundus/models/fedavg/fold-0.safetensors", "coast"),
        "personalized": ("runs/fundus/sites/north/models/probe/personalized-fold-0.safetensors", "coast"),
        "face": ("runs/face/models/fedavg/fold-0.safetensors", "eyes"),
    }
    for name, (model, site) in models.items():
        ocufed.predict(model, f"photographs/{site}", f"predictions/{name}.csv")
    Path("predictions/models.json").write_text(json.dumps(models))
    kept = {Path(model) for model, _ in models.values()}
    for pattern in ("**/*.safetensors", "**/flare.log", "**/errors.html", "*/figures/*"):
        for path in set(Path("runs").glob(pattern)) - kept:
            path.unlink()

    # A kit's settings, without its keys.
    _provision(["north"], Path("kits").resolve(), 8002)
    run("site setup kits/poc/prod_00/north sites/north")
    for name in ("north", "localhost"):
        shutil.copytree(f"kits/poc/prod_00/{name}/local", f"kit/{name}/local")
    shutil.rmtree("kits")
    Path("flags.json").write_text(json.dumps(flags(main)))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_all()
    with tarfile.open(HERE / "4ffec62.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)
