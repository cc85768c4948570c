"""Running `prepare` again, and what it may and may not write."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.commands import prepare
from prep.drawings import fundus, photographs, save
from site_data_prep import batch
from site_data_prep.errors import PrepError
from site_data_prep.journal import Journal
from site_data_prep.site import read_site
from site_data_prep.tables import read_csv, write_csv

NAMES = ["a.jpg", "b.jpg", "c.jpg"]


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture
def redone(monkeypatch):
    """The sources that are prepared from here on."""
    sources, original = [], batch.prepare_into

    def spy(site, images, source, *rest):
        sources.append(source)
        return original(site, images, source, *rest)

    monkeypatch.setattr(batch, "prepare_into", spy)
    return sources


def test_a_second_run_redoes_only_what_changed(images, redone):
    sheet = photographs(images, NAMES) / "labels.csv"
    sheet.write_text("image,grade\na,0\nb,1\nc,2\nd,3\n")
    assert "3/3" in prepare(images, "--labels", sheet).output
    redone.clear()
    sheet.write_text("image,grade\na,4\nb,1\nc,2\nd,3\n")
    save(images / "b.jpg", fundus(8))
    save(images / "d.jpg", fundus(9))
    (images / "c.jpg").unlink()
    site = prepare(images, "--labels", sheet)
    assert sorted(redone) == ["b.jpg", "d.jpg"]
    assert site.column("label") == {"a.jpg": "4", "b.jpg": "1", "d.jpg": "3"}
    assert set((site.folder / "images").iterdir()) == {site.image(source) for source in site.kept}

    redone.clear()
    site.image("a.jpg").unlink()
    prepare(images, "--labels", sheet)
    assert redone == ["a.jpg"]
    assert "other settings" in prepare(images, "--labels", sheet, "--clahe").output
    assert len(redone) == 4


def test_the_options_are_remembered_until_they_are_given_again(images, redone):
    sheet = photographs(images, ["1_a.jpg", "1_b.jpg", "2_a.jpg"]) / "labels.csv"
    sheet.write_text("image,refer,oedema\n1_a,0,0\n1_b,1,1\n2_a,1,2\n")
    flags = ["--labels", sheet, "--label-column", "refer", "--size", 64, "--clahe"]
    flags += ["--map", "0=non_referable", "--map", "1=referable", "--name-pattern", "'{patient}_*'"]
    first = prepare(images, *flags).kept
    record = read_site(images.with_name("site"))[0]
    assert (record.name_pattern, record.label_map["1"], record.patients) == ("{patient}_*", "referable", 2)
    redone.clear()
    again = prepare(images)
    assert again.kept == first and not redone and "--map 1=referable" in again.output

    site = prepare(images, "--label-column", "oedema", "--no-clahe")
    record = read_site(site.folder)[0]
    assert list(site.column("label").values()) == ["0", "1", "2"], "a map belongs to its column"
    assert (record.preprocessing.size, record.preprocessing.clahe, record.patients) == (64, False, 2)
    assert set(prepare(images, "--forget-options").column("label").values()) == {""}


def test_a_site_without_remembered_options_asks_before_it_loses_its_labels(images):
    sheet = photographs(images, NAMES) / "labels.csv"
    sheet.write_text("image,grade\na,0\nb,1\nc,2\n")
    site = prepare(images, "--labels", sheet, "--size", 64)
    (site.folder / "options.json").unlink()
    assert "would lose its labels" in prepare(images, exit_code=1).output
    assert read_site(prepare(images, "--labels", sheet).folder)[0].preprocessing.size == 64


@pytest.mark.parametrize(
    ("name", "number", "message"),
    [(".jpg", errno.ENOSPC, "is full. Nothing is lost"), ("excluded.csv", errno.EACCES, "open in Excel")],
)
def test_a_full_disk_or_a_locked_table_is_explained_and_loses_nothing(
    images, monkeypatch, name, number, message
):
    replace = Path.replace

    def failing(path, target):
        if target.name.endswith(name):
            raise OSError(number, "refused", str(path), None, str(target))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        assert message in prepare(photographs(images, NAMES), exit_code=1).output
    assert list(prepare(images).kept) == NAMES


def test_a_killed_run_continues_and_ends_as_an_unbroken_one(images, tmp_path, redone):
    photographs(images, [f"{number}.jpg" for number in range(100)])
    out = tmp_path / "site"
    with subprocess.Popen([sys.executable, "-m", "ocufed", "prepare", "fundus", images, "--out", out]) as run:
        while len(list(out.glob("images/*.jpg"))) < 50 and run.poll() is None:
            time.sleep(0.005)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    with pytest.raises(PrepError, match="unfinished"):
        read_site(out)
    resumed = prepare(images)
    assert 0 < len(redone) < 90
    assert resumed.kept == prepare(images, out=tmp_path / "unbroken").kept
    assert len(list((out / "images").iterdir())) == 100


def test_sources_are_never_written_to(images):
    before = snapshot(photographs(images, NAMES))
    prepare(images)
    for out in (images, images / "site", images.parent):
        assert "must lie apart" in prepare(images, out=out, exit_code=1).output
    assert snapshot(images) == before


def test_a_folder_that_is_not_this_site_is_left_alone(images, tmp_path):
    photographs(images, NAMES)
    save(tmp_path / "mine/images/holiday.jpg", fundus())
    assert "was not written by" in prepare(images, out=tmp_path / "mine", exit_code=1).output
    site = prepare(images)
    before = snapshot(site.folder / "images"), site.kept
    save(tmp_path / "other names/z.jpg", fundus())
    save(tmp_path / "same names/a.jpg", fundus(7))
    for other in ("other names", "same names"):
        assert "site of other photographs" in prepare(tmp_path / other, exit_code=1).output
    assert (snapshot(site.folder / "images"), site.kept) == before
    assert read_site(site.folder)[0].kept == 3


def test_a_site_follows_its_photographs_to_another_folder(images, tmp_path, redone):
    before = prepare(photographs(images, NAMES)).kept
    redone.clear()
    assert prepare(shutil.move(images, tmp_path / "moved")).kept == before
    assert not redone


def test_two_runs_cannot_write_one_site(images):
    site = prepare(photographs(images, NAMES))
    with closing(Journal(site.folder)):
        assert "Another `ocufed prepare`" in prepare(images, exit_code=1).output


def test_mistakes_get_one_message_and_leave_no_folder(images, tmp_path):
    assert "does not exist" in prepare(tmp_path / "missing", exit_code=1).output
    assert "holds no photograph" in prepare(images, exit_code=1).output
    photographs(images, NAMES)
    assert "does not exist" in prepare(images, "--labels", tmp_path / "l.csv", exit_code=1).output
    assert "--labels" in prepare(images, "--label-column", "grade", exit_code=1).output
    assert not (tmp_path / "site").exists()


def test_a_site_of_a_later_format_is_refused(images):
    record = prepare(photographs(images, NAMES)).folder / "site.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 2}))
    with pytest.raises(PrepError, match="Install a newer"):
        read_site(record.parent)


def test_formulas_stay_text_in_every_csv_and_out_of_the_sites_record(images):
    photographs(images, ["=a.jpg"])
    shutil.copy(images / "=a.jpg", images / "@b.jpg")
    (images / "l.csv").write_text(
        "image,label,patient,=head,image2\n=a,=1+1,+P,-2+3,-5\n@b,x,+P,,\n=lost,x,,,\n"
    )
    site = prepare(images, "--labels", images / "l.csv")
    row = site.kept["'=a.jpg"]
    assert [row[name] for name in ("label", "patient", "'=head", "image2")] == ["'=1+1", "'+P", "'-2+3", "-5"]
    assert list(site.excluded) == ["'=lost"]
    assert "1,'=a.jpg,'=1+1,'+P,'+P,yes" in (site.folder / "duplicates.csv").read_text()
    assert list(read_site(site.folder)[1]["label"]) == ["=1+1", "x"]
    assert not set("=@+") & set((site.folder / "site.json").read_text())


def test_a_sheets_column_never_replaces_one_of_the_manifests(images):
    (photographs(images, ["a.jpg"]) / "l.csv").write_text("file,grade,source,crop_x\na,1,Topcon,left\n")
    row = prepare(images, "--labels", images / "l.csv").kept["a.jpg"]
    assert (row["sheet_source"], row["sheet_crop_x"], row["crop_x"]) == ("Topcon", "left", "60")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("='+-@ \t\r\n\",1aé"), min_size=1, max_size=4))
def test_any_text_returns_from_a_csv_as_it_went_in(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(path, pd.DataFrame({"key": "k", "cell": cells}))
    assert list(read_csv(path)["cell"]) == cells
