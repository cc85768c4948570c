"""Which jobs a site takes. `test_changed_server.py` has the rest of the guard."""

import io
import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

from ocufed.federation.job import GATE, write_job
from ocufed.federation.kit.guard import ADMIN_TOPICS, TOPICS, check_archive
from ocufed.study.loading import read_study_file
from small_sites import write_study

ROOT = Path(__file__).parents[2]
CONFIG = "config/config_fed_client.json"
STREAMER = {"id": "logs", "path": "nvflare.app_common.logging.job_log_streamer.JobLogStreamer", "args": {}}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write_job(read_study_file(write_study(folder)), folder / "job")
    return json.loads((folder / "job/app_site" / CONFIG).read_text())


def archive(files):
    with ZipFile(buffer := io.BytesIO(), "w", compression=8) as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return buffer.getvalue()


def test_our_own_jobs_are_taken(config, tmp_path):
    check_archive(archive({CONFIG: json.dumps(config)}))
    apps = list(ROOT.glob("jobs/*/app_site"))
    assert apps
    for app in apps:
        check_archive(Path(shutil.make_archive(tmp_path / "app", "zip", app)).read_bytes())


@pytest.mark.parametrize(
    "name",
    [
        "custom/",
        "custom/sitecustomize.py",
        "../../local/privacy.json",
        "config/../../meta.json",
        "/etc/profile",
        "config/config_fed_client.conf",
        "config/comm_config.json",
    ],
)
def test_any_other_file_is_refused(config, name):
    with pytest.raises(ValueError, match="it holds"):
        check_archive(archive({CONFIG: json.dumps(config), name: ""}))


def test_an_archive_that_unpacks_to_much_is_refused(config):
    with pytest.raises(ValueError, match="too large"):
        check_archive(archive({CONFIG: json.dumps(config), "config/study.yaml": " " * 5 * 2**20}))


@pytest.mark.parametrize(
    "change",
    [
        {"components": [STREAMER]},
        {"components": [{"id": "gate", "path": f"{GATE}.process", "args": {}}]},
        {"components": [{"id": "gate", "path": GATE, "args": {"inner": STREAMER}}]},
        {"components": [{"id": "gate", "path": GATE, "class_path": STREAMER["path"], "args": {}}]},
        {"components": [{"id": "{WORKSPACE}", "path": GATE, "args": {}}]},
        {"executors": [{"tasks": ["train"], "executor": STREAMER}]},
        {"task_result_filters": [{"tasks": ["train"], "filters": [STREAMER]}]},
        {"task_data_filters": [{"tasks": ["train"], "filters": [STREAMER]}]},
        {"datum_dir": "local"},
        {"@part": STREAMER},
    ],
    ids=str,
)
def test_any_other_component_or_setting_is_refused(config, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        check_archive(archive({CONFIG: json.dumps(config | change)}))


def test_the_manual_lists_what_a_site_answers():
    manual = (ROOT / "docs/hospital-it.md").read_text()
    names = {name for pair in TOPICS for name in pair} | ADMIN_TOPICS
    assert [name for name in names - {"*"} if f"`{name}`" not in manual] == []
