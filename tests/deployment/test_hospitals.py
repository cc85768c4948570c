"""Provisioned kits with mutual TLS, each in a network namespace of its own, driven from the admin console."""

import json
import shutil
import socket
import ssl
import time
from contextlib import suppress
from unittest import mock
from zipfile import ZipFile

import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ocufed
from deployment_drill import bad_night
from hospitals import ENVIRONMENT, SERVER, Hospitals, make_kits, run, wait_for
from ocufed.federation.job import write_job
from ocufed.federation.kit.folder import Kit
from ocufed.federation.kit.safeguards import safeguard_problems
from ocufed.report.build import build_report
from ocufed.stored.runs import EVALUATION_FILE, find_run
from ocufed.study.loading import read_study_file
from small_sites import MARKER, UNMASKED, marked_files, write_study

pytestmark = [pytest.mark.flare, pytest.mark.xdist_group("network")]


@pytest.fixture(scope="module")
def hospitals(isolated, two_sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    sites = two_sites | {"south": shutil.copytree(two_sites["south"], folder / f"{MARKER}-folder")}
    # A job's process does not end while it waits for a broken stream, which FLARE gives five minutes.
    with (
        mock.patch.dict(ENVIRONMENT, NVFLARE_STREAMING_READ_TIMEOUT="45"),
        Hospitals(folder / "project", sites) as started,
    ):
        # Some of these studies have one site, or go on without one.
        for name in sites:
            path = Kit.at(started.kits / name).settings_file
            path.write_text(path.read_text().replace("secure_aggregation: true", "secure_aggregation: false"))
        yield started


def job_for(folder, site, **options):
    write_job(
        read_study_file(write_study(folder, sites=[site], train={"rounds": 500})), folder / "job", **options
    )
    return folder / "job"


def test_the_lead_gets_no_key_and_each_kit_has_its_safeguards(hospitals):
    lead = hospitals.kits.parent / "lead"
    held = {path.name: path.read_bytes() for path in lead.rglob("*") if path.is_file()}
    for path in lead.glob("*.zip"):
        with ZipFile(path) as archive:
            held[path.name] = b"".join(map(archive.read, archive.namelist()))
    assert b"CERTIFICATE REQUEST" in held["north.request.zip"]
    assert [name for name, content in held.items() if b"PRIVATE KEY" in content] == ["rootCA.key"]
    for name in (SERVER, *hospitals.sites):
        assert safeguard_problems(Kit.at(hospitals.kits / name)) == []


def test_a_masked_study_that_loses_a_site_and_its_server_ends_as_an_undisturbed_one(
    hospitals, federation, tmp_path
):
    arms = {
        "fedavg": {"strategy": "fedavg", "personalize": {"epochs": 2}},
        "scaffold": {"strategy": "scaffold"},
    }
    study = write_study(tmp_path, arms=arms, train={"rounds": 8}, privacy={"secure_aggregation": True})
    download = bad_night(hospitals, study, [], tmp_path)

    calm = federation()
    calm.run(study)
    result, expected = find_run(download), calm.weights()
    for arm in arms:
        np.testing.assert_equal(
            load_file(result / f"models/{arm}/fold-0.safetensors"), expected[f"server/{arm}/fold-0"]
        )
    assert (result / EVALUATION_FILE).read_bytes() == (calm.download / EVALUATION_FILE).read_bytes()
    assert (result / "report.html").exists()
    assert not marked_files(download) and not marked_files(hospitals.kits / SERVER)

    (events,) = download.rglob("events.out.tfevents.*")
    curves = EventAccumulator(str(events)).Reload().Scalars("scaffold, fold 0, train/all sites/training loss")
    assert curves[-1].step == 8

    (personalized,) = (hospitals.kits / "north").glob(
        "results/*/models/fedavg/personalized-fold-0.safetensors"
    )
    np.testing.assert_equal(load_file(personalized), expected["north/fedavg/personalized-fold-0"])
    assert set(ocufed.predict(personalized, hospitals.sites["north"].parent / "photographs")["status"]) == {
        "ok"
    }


def test_the_gate_holds_undeclared_a_dropped_link_rejoins_and_abort_ends_the_job(hospitals, tmp_path):
    job = job_for(tmp_path, "north")
    config = job / "app_site/config/config_fed_client.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"task_result_filters": []}))
    job_id = hospitals.submit(job)
    wait_for(lambda: hospitals.rounds_done(job_id) >= 2, "two rounds", 240)

    hospitals.set_link("north", "down")
    time.sleep(3)
    stalled = hospitals.rounds_done(job_id)
    hospitals.set_link("north", "up")
    wait_for(lambda: hospitals.rounds_done(job_id) > stalled + 1, "the site to rejoin", 120)

    hospitals.console.type(f"abort_job {job_id}", "y")
    assert hospitals.console.wait_for_end(job_id, 120) == "FINISHED:ABORTED"
    assert "aborted" in hospitals.record(job_id)["failure"]
    log = map(json.loads, (hospitals.kits / "north/results/gate.jsonl").read_text().splitlines())
    assert sum(entry["job"] == job_id and entry["kind"] == "weights" for entry in log) > stalled


def test_the_console_shows_who_is_awaited_and_a_site_that_dies_in_an_upload_is_left_out(hospitals, tmp_path):
    federation = {"min_sites": 1, "compression": "int8"}
    model = {"name": "resnet18", "size": 32, "pretrained": False}
    study = write_study(
        tmp_path, model=model, train={"rounds": 2, "batch_size": 64}, federation=federation, privacy=UNMASKED
    )
    write_job(read_study_file(study), tmp_path / "job")
    # FLARE would wait ten minutes for the rest of the upload.
    config = tmp_path / "job/app_server/config/config_fed_server.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"np_streaming_per_request_timeout": 2}))
    tc = [*hospitals.on("south"), "tc", "-s", "-j", "qdisc"]
    run(*tc, "add", "dev", "eth0", "root", "tbf", "rate", "20mbit", "burst", "32kb", "latency", "200ms")
    try:
        job_id = hospitals.submit(tmp_path / "job")
        wait_for(
            lambda: json.loads(run(*tc, "show", "dev", "eth0"))[0]["bytes"] > 4e6, "the upload", 240, 0.2
        )
        hospitals.kill("south")
    finally:
        run(*tc, "delete", "dev", "eth0", "root")
    log = hospitals.kits / SERVER / "console.log"
    wait_for(
        lambda: f"failed to download from south.{job_id}" in log.read_text(),
        "the server to give up",
        120,
        0.5,
    )
    said = hospitals.console.type(f"show_stats {job_id} server")
    assert all(words in said for words in ("fedavg", "fold 0, train", "1 of at most 2", "south (train,"))

    hospitals.start("south")
    assert hospitals.console.wait_for_end(job_id, 240) == "FINISHED:COMPLETED"
    page = build_report(hospitals.console.download(job_id)).read_text()
    assert "Site south stopped answering" in page and "absent in rounds 1" in page


def test_a_site_that_fails_on_a_marked_file_keeps_the_name(hospitals, tmp_path):
    south = hospitals.sites["south"]
    image = south / (south / "manifest.csv").read_text().splitlines()[1].split(",")[0]
    whole = image.read_bytes()
    image.write_bytes(b"")
    try:
        job_id = hospitals.submit(job_for(tmp_path, "south"))
        assert hospitals.console.wait_for_end(job_id, 240) == "FINISHED:EXECUTION_EXCEPTION"
    finally:
        image.write_bytes(whole)
    download = hospitals.console.download(job_id)
    with pytest.raises(ocufed.OcufedError, match="Site south failed: a prepared image cannot be read"):
        ocufed.read_results(download)
    assert MARKER in (hospitals.kits / "south/results/errors.log").read_text()
    assert not marked_files(download) and not marked_files(hospitals.kits / SERVER)
    assert not marked_files(hospitals.kits / "north", but=hospitals.kits / "north/results")


def test_the_console_reads_no_file_at_a_site_and_carried_code_is_refused(hospitals, tmp_path):
    assert "not authorized" in hospitals.console.type("cat north log.txt").lower()
    job_id = hospitals.submit(job_for(tmp_path, "north", with_code=True))
    assert hospitals.console.wait_for_end(job_id, 60) == "FINISHED:FAILED_TO_RUN"
    assert "BYOC not permitted" in (hospitals.kits / SERVER / "console.log").read_text()


def test_a_kit_of_this_project_is_ready_and_one_of_another_is_refused(hospitals, tmp_path):
    check = [*hospitals.on("north"), "ocufed", "site", "check"]
    run("ocufed", "site", "approve", hospitals.kits / "north", write_study(tmp_path), "--yes")
    assert "north is ready" in run(*check, hospitals.kits / "north", write_study(tmp_path))

    stranger = make_kits(tmp_path / "other", [{"name": "south", "type": "client", "org": "a"}]) / "south"
    with pytest.raises(RuntimeError, match="is not this kit's"):
        run(*check, stranger)

    def first_byte(kit):
        """The server's answer to that kit's key, from a client that trusts the server."""
        context = ssl.create_default_context(cafile=hospitals.kits / "south/startup/rootCA.pem")
        context.load_cert_chain(kit / "startup/client.crt", kit / "startup/client.key")
        host, port = Kit.at(kit).server
        link = context.wrap_socket(socket.create_connection((host, port), 30), server_hostname=host)
        with link, suppress(ssl.SSLError, ConnectionError):
            link.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return link.recv(1)
        return b""

    assert (first_byte(hospitals.kits / "south"), first_byte(stranger)) == (b"H", b"")
