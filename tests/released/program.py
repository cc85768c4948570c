"""A user's program against release 4ffec62, with every name in its docs/interface.md. Never change it.

Run it in a folder into which 4ffec62.tar.xz is unpacked.
"""

import subprocess
from pathlib import Path

import ocufed
from ocufed.federation.kit.builder import KitBuilder

SITES = {name: f"sites/{name}" for name in ("north", "south", "coast")}
SMALL = ["arms.local=null", "arms.pooled=null", "arms.fedprox=null", "arms.scaffold=null", "train.rounds=2"]
MODEL = "runs/fundus/models/fedavg/fold-0.safetensors"


def python():
    study = ocufed.load_study("studies/fundus.yaml", SMALL)
    assert (study.name, study.train.rounds, study.task.labels) == ("released-fundus", 2, "referable")
    assert ocufed.load_study(source="dr-best", changes=()).arms["federated"].strategy == "fedavg"
    lines = []
    options = {"public": None, "init": MODEL, "resume": False, "min_cell": 2, "features": "features"}
    page = ocufed.simulate(study, SITES, "new-run", changes=["seed=1"], say=lines.append, **options)
    assert lines and page == Path("new-run/report.html") and page.is_file()

    results = ocufed.read_results(run="new-run")
    assert len(results.query("metric == 'auc' and fold == 'all'"))
    scores = ocufed.predict(MODEL, "photographs/coast", out="scores.csv", attention="attention")
    assert scores["score"].between(0, 1).all() and Path("scores.csv").is_file()
    try:
        ocufed.load_study("no-such-study")
    except ocufed.OcufedError as error:
        assert "no-such-study" in str(error)
    else:
        raise AssertionError("a missing study was loaded")
    assert KitBuilder()


def commands(run):
    """`demo`, `poc` and `site` need a network namespace or minutes, so their flags alone are checked."""
    sites = " ".join(f"--site {name}={folder}" for name, folder in SITES.items())
    small = " ".join(f"--set {change}" for change in SMALL)
    for line in (
        "prepare fundus photographs/coast --labels photographs/coast.csv --out again --size 32",
        "prepare face photographs/eyes --labels photographs/eyes.csv --out faces --method none",
        "partition sites/north --out by-sex --by sex",
        "partition sites/north --out halves --sites 2",
        "presets",
        "presets dr-best --out copy.yaml",
        "weights studies/fundus.yaml --out weights",
        f"check studies/fundus.yaml {sites} --init {MODEL} --no-estimate",
        f"simulate studies/fundus.yaml {sites} {small} --set seed=1 --init {MODEL} --out new-run --resume"
        " --min-cell 2",
        "job studies/fundus.yaml --out new-job --with-code --resume 01234567-89ab-cdef-0123-456789abcdef",
        "report runs/face",
        f"predict {MODEL} photographs/coast --out predictions.csv",
        f"export {MODEL} --out model.onnx",
        *(f"{command} --help" for command in ("demo", "poc", "site setup", "site check")),
    ):
        run(line.split())


if __name__ == "__main__":
    python()
    commands(lambda arguments: subprocess.run(["ocufed", *arguments], check=True))
