"""Whom a withdrawal removes and keeps out, also when it is interrupted or meets another command."""

import itertools
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from ocufed.cli.main import main
from ocufed.errors import OcufedError
from ocufed.withdrawal.plan import Request
from ocufed.withdrawal.task import plan_withdrawal, withdraw
from prep.commands import prepare, rows, run
from prep.drawings import fundus, photographs, save
from prep.stand_in_runs import contents, run_on, scored
from site_data_prep.duplicates import fingerprint
from site_data_prep.options import Options
from site_data_prep.partition import Shares, partition_site
from site_data_prep.prepare import prepare_site
from site_data_prep.withdrawn import are_alike, likeness


def with_sheet(images, patients):
    """Prepare the site with a sheet that gives these files to these patients."""
    lines = [f"{name},{number % 5},{patient}" for number, (name, patient) in enumerate(patients.items())]
    images.with_name("l.csv").write_text("\n".join(["image,grade,patient", *lines]))
    return prepare(images, "--labels", images.with_name("l.csv"), "--size", 32, "--grading-scale", "icdr")


def site_of(images, patients):
    return with_sheet(photographs(images, patients), patients)


THREE = {"a.jpg": "P1", "b.jpg": "P2", "c.jpg": "P3"}


def test_a_withdrawal_that_waited_at_its_prompt_keeps_the_one_that_came_between(images, tmp_path):
    site = site_of(images, THREE)
    folder = run_on(site.folder, tmp_path / "run")
    first = Request(site.folder, "P1")
    shown = plan_withdrawal(first)
    run("withdraw", site.folder, "P2", "--yes")
    assert withdraw(first, shown).number == 2
    assert list(prepare(images).kept) == scored(folder) == ["c.jpg"]


def test_it_removes_no_photograph_that_was_not_shown(images):
    request = Request(site_of(images, THREE).folder, "P1")
    shown = plan_withdrawal(request)
    site = with_sheet(images, THREE | {"b.jpg": "P1"})
    with pytest.raises(OcufedError, match="Nothing was changed"):
        withdraw(request, shown)
    assert len(site.kept) == 3


def test_withdrawals_wait_for_prepare_and_for_each_other(images):
    site, waiting, futures = site_of(images, THREE), threading.Semaphore(0), []
    with ThreadPoolExecutor(2) as pool:

        def start_withdrawals(step):
            for patient in ("P1", "P2") if not futures else ():
                futures.append(
                    pool.submit(withdraw, Request(site.folder, patient), None, lambda _: waiting.release())
                )
                assert waiting.acquire(timeout=30)

        options = Options(labels=images.with_name("l.csv"), size=32, grading_scale="icdr")
        prepare_site("fundus", images, site.folder, options, progress=start_withdrawals)
    assert sorted(future.result().number for future in futures) == [1, 2]
    assert list(site.kept) == list(prepare(images).kept) == ["c.jpg"]


@pytest.mark.parametrize("answer", ["", "\n", " \n", "no\n", "yesterday\n"])
def test_only_yes_removes(images, answer):
    site = site_of(images, THREE)
    before, words = contents(site.folder), ["withdraw", str(site.folder), "P1"]
    result = CliRunner().invoke(main, words, input=answer)
    assert result.exit_code == 1 and contents(site.folder) == before
    assert ("--yes" in result.output) == (answer == "")
    assert CliRunner().invoke(main, words, input="Y\n").exit_code == 0 and len(site.kept) == 2


def test_a_new_patient_under_a_withdrawn_files_name_is_kept_and_can_withdraw_too(images):
    site = site_of(images, THREE)
    run("withdraw", site.folder, "P1", "--yes")
    save(images / "a.jpg", fundus(9))
    assert with_sheet(images, THREE | {"a.jpg": "P9"}).column("patient")["a.jpg"] == "P9"
    run("withdraw", site.folder, "P1", "--yes")
    assert len(site.kept) == 3
    assert "Withdrawal 2" in run("withdraw", site.folder, "a.jpg", "--yes")
    assert list(prepare(images).kept) == ["b.jpg", "c.jpg"]


def test_without_ids_the_picture_tells_a_reused_name_from_a_file_that_was_saved_again(images):
    site = prepare(photographs(images, THREE), "--size", 32)
    for name in ("a.jpg", "b.jpg"):
        run("withdraw", site.folder, name, "--yes")
    save(images / "a.jpg", fundus(9))
    Image.open(images / "b.jpg").resize((480, 360)).save(images / "b.jpg", quality=70)
    site = prepare(images)
    assert list(site.kept) == ["a.jpg", "c.jpg"] and list(site.excluded) == ["(withdrawn)"]
    assert len(list(site.folder.glob("*/*.jpg"))) == 4
    assert "Withdrawal 3" in run("withdraw", site.folder, "a.jpg", "--yes")


def test_a_reused_name_is_kept_where_a_row_of_two_eyes_stands_for_the_patient(images):
    photographs(images, ["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
    images.with_name("l.csv").write_text("left image,right image,grade\na,b,0\nc,d,2\n")
    site = prepare(images, "--labels", images.with_name("l.csv"), "--size", 32)
    run("withdraw", site.folder, "b.jpg", "--yes")
    assert list(prepare(images).kept) == ["c.jpg", "d.jpg"]
    save(images / "a.jpg", fundus(8))
    save(images / "b.jpg", fundus(9))
    assert len(prepare(images).kept) == 4


def test_what_only_its_name_keeps_out_is_named(images):
    (photographs(images, ["b.jpg"]) / "a.jpg").write_text("cut short")
    site = prepare(images, "--size", 32)
    run("withdraw", site.folder, "a.jpg", "--yes")
    assert "a.jpg" not in prepare(images).output
    save(images / "a.jpg", fundus(9))
    assert "had the same name: a.jpg" in prepare(images).output and list(site.kept) == ["b.jpg"]


def test_a_name_that_was_reused_before_the_withdrawal_stays_with_its_new_patient(images, tmp_path):
    site = site_of(images, THREE | {"b.jpg": "P1"})
    earlier = run_on(site.folder, tmp_path / "earlier")
    save(images / "a.jpg", fundus(9))
    with_sheet(images, THREE | {"a.jpg": "P9", "b.jpg": "P1"})
    later = run_on(site.folder, tmp_path / "later")
    run("withdraw", site.folder, "P1", "--yes")
    assert scored(earlier) == ["c.jpg"] and len(list(earlier.glob("features/*"))) == 1
    assert scored(later) == list(prepare(images).kept) == ["a.jpg", "c.jpg"]
    assert len(list(later.glob("features/*"))) == 2


def test_a_file_that_replaced_an_uncropped_one_since_the_last_run_is_not_taken_for_the_patients(images):
    site = site_of(images, THREE)
    (site.folder / "corrections.csv").write_text("source,action\na.jpg,exclude\n")
    prepare(images)
    save(images / "a.jpg", fundus(9))
    run("withdraw", site.folder, "P1", "--yes")
    assert len(with_sheet(images, THREE | {"a.jpg": "P9"}).kept) == 3


def test_a_patient_whose_photographs_have_left_the_site_is_still_withdrawn_from_its_runs(images, tmp_path):
    site = site_of(images, THREE)
    folder = run_on(site.folder, tmp_path / "run")
    (images / "a.jpg").unlink()
    with_sheet(images, {"b.jpg": "P2", "c.jpg": "P3"})
    run("withdraw", site.folder, "P1", "--yes")
    assert scored(folder) == ["b.jpg", "c.jpg"]


@pytest.mark.parametrize(
    ("patients", "typed"),
    [
        ({"a.jpg": "P1", "A.jpg": "P2"}, "P1"),
        ({"a.jpg": "P1", "A.jpg": "P2"}, "a.jpg"),
        ({"a b.jpg": "P1", "a  b.jpg": "P2"}, "P1"),
        ({"a.jpg": "", "A.jpg": ""}, "a.jpg"),
    ],
)
def test_a_name_that_differs_only_in_case_or_spacing_is_another_patients(images, tmp_path, patients, typed):
    photographs(images, patients)
    site = with_sheet(images, patients) if all(patients.values()) else prepare(images, "--size", 32)
    other = [list(patients)[1]]
    assert len(set(site.column("patient").values())) == 2
    folder = run_on(site.folder, tmp_path / "run")
    for _ in range(2):
        run("withdraw", site.folder, typed, "--yes")
        assert list(site.kept) == scored(folder) == other and site.image(other[0]).is_file()
        assert len(list(folder.glob("features/*"))) == 1
    assert list(prepare(images).kept) == other


def test_a_spelling_that_fits_two_patients_is_refused(images):
    site = site_of(images, {"ab.jpg": "P1", "AB.jpg": "P2"})
    assert "could be 'AB.jpg' or 'ab.jpg'" in run("withdraw", site.folder, "Ab.jpg", "--yes", exit_code=1)


def test_an_id_goes_in_every_spelling_that_the_site_takes_for_it(images):
    photographs(images, ["a.jpg", "b.jpg", "c.jpg"])
    site = with_sheet(images, {"a.jpg": "ab1", "b.jpg": "AB1", "lost.jpg": "Ab1", "c.jpg": "P3"})
    run("withdraw", site.folder, "ab1", "--yes")
    assert list(site.kept) == ["c.jpg"] and list(site.excluded) == ["(withdrawn)"]


@pytest.mark.parametrize(("one", "other"), [("00731", "731"), ("731", "00731"), ("P-12", "p012")])
def test_a_similar_id_is_pointed_out_but_not_in_the_receipt(images, one, other):
    site = site_of(images, {"a.jpg": one, "b.jpg": other, "c.jpg": "7310"})
    said = run("withdraw", site.folder, one, "--yes")
    assert f"also has a patient '{other}'" in said and "'7310'" not in said and len(site.kept) == 2
    receipt = (site.folder / "withdrawal-1.txt").read_text().replace(str(site.folder), "")
    assert "similar id" in receipt and other not in receipt
    assert "It has '7310'" in run("withdraw", site.folder, "07310", "--yes", exit_code=1)


def test_a_patient_whose_id_loses_its_zeros_stays_out_with_their_new_photograph(images):
    site = site_of(images, {"a.jpg": "00731", "b.jpg": "00732"})
    run("withdraw", site.folder, "00731", "--yes")
    save(images / "new.jpg", fundus(9))
    site = with_sheet(images, {"a.jpg": "731", "b.jpg": "732", "new.jpg": "731"})
    assert list(site.kept) == ["b.jpg"] and "withdrawn patient's: 731" in site.output


class Killed(BaseException):
    pass


@pytest.mark.parametrize(("typed", "rows_gone"), [("P4", 4), ("copy.jpg", 2)])
def test_killed_at_any_step_a_second_attempt_ends_in_the_same_files(
    images, tmp_path, monkeypatch, typed, rows_gone
):
    patients = THREE | {"copy.jpg": "P4", "damaged.jpg": "P1", "lost.jpg": "P1"}
    photographs(images, THREE)
    shutil.copy(images / "a.jpg", images / "copy.jpg")
    (images / "damaged.jpg").write_text("cut short")
    site = (with_sheet(images, patients) if typed == "P4" else prepare(images, "--size", 32)).folder
    (site / "corrections.csv").write_text("source,action\na.jpg,accept\nb.jpg,accept\n")
    prepare(images)
    run("partition", site, "--sites", 2, "--out", tmp_path / "parts")
    run_on(site, tmp_path / "run")
    start, request = contents(tmp_path), Request(site, typed)

    def end():
        with closing(sqlite3.connect(site / "journal.sqlite")) as journal:
            dump = tuple(journal.iterdump())
        return contents(tmp_path, but=("journal.sqlite", "withdrawal-1.txt")) | {"journal": dump}

    withdraw(request)
    undisturbed = end()
    assert [row["source"] for row in rows(site / "excluded.csv")].count("(withdrawn)") == rows_gone

    for last in itertools.count():
        for path in contents(tmp_path).keys() - start.keys():
            path.unlink()
        for path, data in start.items():
            path.write_bytes(data)
        steps = itertools.count()

        def dying(change, last=last, steps=steps):
            # A process that is killed does not tidy up, so every change after the last one fails too.
            def step(file, *arguments, **options):
                if file.name != ".lock" and file.exists() and next(steps) >= last:
                    raise Killed
                return change(file, *arguments, **options)

            return step

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying(Path.replace))
            patch.setattr(Path, "unlink", dying(Path.unlink))
            try:
                withdraw(request)
                break
            except Killed:
                pass
        # The next process has another id, so it does not write over what this one left.
        for partial in tmp_path.rglob("*.partial"):
            partial.rename(partial.with_suffix(".0.partial"))
        assert not withdraw(request).problems
        differing = {name for name, _ in end().items() ^ undisturbed.items()}
        assert not differing, f"killed before change {last}"
    assert last > 20


def test_the_tasks_print_nothing_and_report_progress(images, tmp_path, capfd):
    site, steps = tmp_path / "site", []
    summary = prepare_site(
        "fundus", photographs(images, THREE), site, Options(size=32), progress=steps.append
    )
    parts = partition_site(site, tmp_path / "parts", Shares(2), steps.append).parts
    receipt = withdraw(Request(site, "a.jpg"), progress=steps.append)
    assert (summary.info.kept, len(parts), receipt.problems) == (3, 2, [])
    assert [step[1:] for step in steps] == [(1, 3), (2, 3), (3, 3)] * 2
    assert capfd.readouterr() == ("", "")


def test_a_stored_likeness_still_knows_its_picture():
    stored = "068a4e52b26f394524835f55ad7167b72c7ba33f30afb354"
    found = [
        are_alike(stored, likeness(fingerprint(fundus(seed)[10:230, 60:280])), "fundus") for seed in range(40)
    ]
    assert np.flatnonzero(found).tolist() == [0]
