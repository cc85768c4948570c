"""Withdrawing a patient. Their id, file names and cells hold a marker, which must then be nowhere."""

import hashlib
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from in_process import Federation
from ocufed.cli.main import main
from ocufed.stored.runs import read_run
from prep.commands import prepare, rows, run
from prep.drawings import fundus, photographs, save
from prep.stand_in_runs import contents
from site_data_prep.site import read_site
from small_sites import MARKER, make_site, marked_files, write_study

PATIENT = f"{MARKER}-7"
FROZEN = {
    "model": {"name": "tiny_cnn", "size": 32, "pretrained": False, "trainable": "head"},
    "train": {"optimizer": "lbfgs", "rounds": 5, "penalty": 30},
}


@pytest.fixture
def site(images):
    """The patient's photographs are kept, copied, alike, ungradable, damaged, missing and excluded."""
    photographs(images, [f"{MARKER}-{name}.jpg" for name in ("left", "ungradable", "excluded")] + ["b.jpg"])
    shutil.copy(images / f"{MARKER}-left.jpg", images / f"{MARKER}-copy.jpg")
    save(images / "alike.jpg", fundus(0) // 4 * 3)
    (images / f"{MARKER}-damaged.jpg").write_text("cut short")
    grades = {"left": 2, "copy": 3, "ungradable": "ungradable", "excluded": 0, "damaged": 0, "lost": 1}
    lines = [f"{MARKER}-{name},{grade},{PATIENT},{MARKER}-note" for name, grade in grades.items()]
    sheet, corrections = images.with_name("l.csv"), images.with_name("c.csv")
    sheet.write_text("\n".join(["image,grade,patient,note", *lines, "b,0,P2,", "alike,2,P3,"]))
    corrections.write_text(f"source,action\n{MARKER}-excluded.jpg,exclude\nb.jpg,accept\n")
    prepared = prepare(images, "--labels", sheet, "--corrections", corrections, "--size", 64)
    assert MARKER in prepared.kept["alike.jpg"]["review"]
    return prepared


def test_nothing_of_the_patient_stays_or_comes_back(site, images):
    with closing(sqlite3.connect(site.folder / "journal.sqlite")) as journal:
        print_ = journal.execute(
            "SELECT fingerprint FROM done WHERE CAST(source AS TEXT) LIKE '%left%'"
        ).fetchone()[0]
        # Free pages, as a build of SQLite that does not wipe them leaves.
        journal.executescript(
            f"PRAGMA secure_delete = OFF; CREATE TABLE old (x); INSERT INTO old VALUES ('{MARKER * 9000}');"
            "DROP TABLE old;"
        )
    originals, others = (
        contents(images),
        {name: site.image(name).read_bytes() for name in ("alike.jpg", "b.jpg")},
    )
    said = run("withdraw", site.folder, PATIENT.lower(), "--yes")
    assert said.index(f"{MARKER}-left.jpg") < said.index("Removed:") and "--kit" in said
    assert not marked_files(site.folder)
    assert print_[2000:2064] not in (site.folder / "journal.sqlite").read_bytes()
    assert contents(images) == originals
    assert {name: site.image(name).read_bytes() for name in site.kept} == others
    assert len(list(site.folder.glob("*/*.jpg"))) == 4
    info = read_site(site.folder)[0]
    assert (info.kept, info.patients, info.excluded, info.duplicate_groups) == (2, 2, {"withdrawn": 6}, 0)

    # A new photograph, a renamed one under no id, and the old corrections.
    save(images / f"{MARKER}-new.jpg", fundus(9))
    (images / f"{MARKER}-copy.jpg").rename(images / f"{MARKER}-renamed.jpg")
    with images.with_name("l.csv").open("a") as sheet:
        sheet.write(f"\n{MARKER}-new,1,{PATIENT},\n{MARKER}-renamed,1,,")
    again = prepare(images, "--corrections", images.with_name("c.csv"))
    assert set(again.kept) == {"alike.jpg", "b.jpg"} and not marked_files(site.folder)


def test_it_first_shows_and_asks_and_changes_nothing_unless_told(site):
    before = contents(site.folder)
    assert "crops and previews: 4" in run("withdraw", site.folder, PATIENT, "--dry-run")
    assert CliRunner().invoke(main, ["withdraw", str(site.folder), PATIENT], input="n\n").exit_code == 1
    for unknown in ("P9", "", "(withdrawn)"):
        assert "has no patient" in run("withdraw", site.folder, unknown, exit_code=1)
    assert "is no kit" in run("withdraw", site.folder, PATIENT, "--kit", site.folder, exit_code=1)
    assert contents(site.folder) == before


def test_a_photograph_without_an_id_is_withdrawn_by_its_name_also_from_a_partition(images, tmp_path):
    site = prepare(photographs(images, [f"{MARKER}.jpg", "b.jpg", "c.jpg", "d.jpg"]), "--size", 64)
    run("partition", site.folder, "--sites", 2, "--out", tmp_path / "parts")
    (part,) = {path.parent for path in marked_files(tmp_path / "parts")}
    for folder in (site.folder, part):
        run("withdraw", folder, f"{MARKER}.jpg", "--yes")
        assert not marked_files(folder)
    (tmp_path / "new").mkdir()
    shutil.copy(site.folder / "withdrawn.json", tmp_path / "new")
    assert len(prepare(images, out=tmp_path / "new").kept) == 3
    assert (len(prepare(images).kept), len(list(part.glob("images/*")))) == (3, 1)


def test_a_kit_loses_features_scores_and_pictures_and_the_receipt_names_the_models(tmp_path, two_sites):
    site = make_site(tmp_path / "own", [0, 2] * 12, seed=5)
    kits = Federation(tmp_path / "kits", two_sites | {"south": site})
    kits.run(write_study(tmp_path, **FROZEN), "arms.own.strategy=local")
    kit, output = kits.folder / "south", kits.output("south")
    scores = next(output.glob("scores/fedavg/*.csv"))
    patient, source = (rows(scores)[0][column] for column in ("patient", "source"))
    # As if the model had erred on this patient.
    with (output / "errors.csv").open("a") as errors:
        errors.write(f"fedavg,global,{source},{patient},,,,,,\n")
    crop = site / next(row["image"] for row in rows(site / "manifest.csv") if row["patient"] == patient)
    (feature,) = kit.rglob(f"{hashlib.sha256(crop.read_bytes()).hexdigest()}*")
    (kit / "results/errors.log").write_text(f"cannot read {crop}\nanother error\n")
    (output / "reconstructions").mkdir()
    shutil.copy(crop, output / "reconstructions/mae.png")
    # The features were computed from a crop that the site no longer has.
    prepare(tmp_path / "own/photographs", "--size", 48)
    before, others = contents(kits.folder), rows(scores)[1:]

    run("withdraw", site, patient, "--yes")
    receipt = run("withdraw", site, patient, "--kit", kit, "--yes")
    after = contents(kits.folder)
    assert before.keys() - after.keys() == {feature, output / "reconstructions/mae.png"}
    changed = {path for path in after if after[path] != before[path]}
    assert changed == {*output.glob("scores/*/*.csv"), *output.glob("errors.*"), kit / "results/errors.log"}
    assert rows(scores) == others and (kit / "results/errors.log").read_text() == "another error\n"
    assert not any(source.encode() in data for data in [*contents(kit).values(), *contents(site).values()])
    assert (
        "Study trial used" in receipt and "own/local-fold-0.safetensors" in receipt and "unchanged" in receipt
    )
    assert "Study trial used" in (site / "withdrawal-1.txt").read_text()
    # The other site has the same ids, for other people.
    assert "north" not in run("withdraw", site, patient, "--results", kits.folder / "north/results", "-y")
    assert contents(kits.folder) == after

    record = kits.run(write_study(tmp_path, **FROZEN))
    assert record.sites["south"].excluded == {"withdrawn": 1}
    assert not feature.exists()


def test_a_site_and_a_run_of_the_first_release(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released" / "4ffec62.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    site, results = tmp_path / "sites/north", tmp_path / "runs/fundus"
    row = rows(next(results.glob("sites/north/scores/*/*.csv")))[0]
    assert "--results" in run("withdraw", site, row["patient"], "--results", results, exit_code=1)
    receipt = run("withdraw", site, row["patient"], "--results", results / "sites/north", "-y")
    study = read_run(results).study.name
    assert f"Study {study} had" in receipt and "fold-0.safetensors" in receipt
    left = contents(site) | contents(results / "sites/north")
    assert not [path for path, data in left.items() if row["source"].encode() in data]


WITHOUT_UNIX = """
import os, signal, sys
# subprocess is imported first, since on Windows it takes another path.
import subprocess
for module in "fcntl resource pwd grp termios tty pty syslog crypt".split():
    sys.modules[module] = None
for name in "fork forkpty getuid geteuid getpgid killpg setsid sched_getaffinity chown statvfs".split():
    delattr(os, name)
del signal.SIGKILL, signal.SIGHUP
from ocufed.cli.main import main
for words in sys.argv[1:]:
    main(words.split(), standalone_mode=False)
assert not {"torch", "nvflare"} & set(sys.modules)
"""


def test_what_a_data_manager_runs_needs_nothing_of_unix(images):
    photographs(images, ["a.jpg", "b.jpg", "c.jpg"])
    shutil.copy(Path(__file__).with_name("ordinary") / "dicom-adobe-marker/images/scan0.dcm", images)
    (images.with_name("kit") / "local").mkdir(parents=True)
    (images.with_name("kit") / "local/ocufed-a.yaml").write_text("folder: ../../site")
    commands = ["prepare fundus photographs --out site", "withdraw site p0 --kit kit -y"]
    commands.append("partition site --sites 2 --out parts")
    subprocess.run([sys.executable, "-c", WITHOUT_UNIX, *commands], cwd=images.parent, check=True)
    assert read_site(images.with_name("site"))[0].kept == 3
