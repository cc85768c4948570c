import itertools
import os
import shutil

import pytest
import torch
from playwright.sync_api import sync_playwright

from finding_sites import make_finding_site
from in_process import Federation
from small_sites import make_site

torch.set_num_threads(1)

# What a machine that runs CI may lack.
EXPECTED_SKIPS = ("there is no CUDA device", "are not at")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return no_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return no_unexpected_skip((yield))


def no_unexpected_skip(report):
    reason = report.longrepr[2] if report.skipped and isinstance(report.longrepr, tuple) else None
    if reason and os.environ.get("OCUFED_STRICT_SKIPS") and not any(map(reason.__contains__, EXPECTED_SKIPS)):
        report.outcome, report.longrepr = "failed", f"No test may skip for this reason in CI. {reason}"
    return report


@pytest.fixture(scope="session", autouse=True)
def settings_folder(tmp_path_factory):
    """Keeps the records of whom a model has seen out of the developer's own settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("settings")))
        yield


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def all_sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    return {
        "north": make_site(folder / "north", [0, 2, 1, 3, 0] * 11 + [""] * 5, seed=1),
        "south": make_site(folder / "south", [0, 4] * 12, seed=2, eyes=2),
        "coast": make_site(folder / "coast", [0, 2] * 10, seed=3),
    }


@pytest.fixture(scope="session")
def two_sites(all_sites):
    return {name: all_sites[name] for name in ("north", "south")}


@pytest.fixture
def federation(tmp_path, two_sites):
    """Makes a new in-process federation at each call."""
    numbers = itertools.count()
    return lambda sites=two_sites, **options: Federation(tmp_path / f"kits-{next(numbers)}", sites, **options)


@pytest.fixture(scope="session")
def finding_sites(tmp_path_factory):
    """All label retinopathy. `north` also labels oedema, `south` glaucoma, and `coast` both."""
    folder = tmp_path_factory.mktemp("finding-sites")
    return {
        "north": make_finding_site(folder / "north", 70, ["retinopathy", "oedema"], seed=1),
        "south": make_finding_site(
            folder / "south", 60, ["retinopathy", "glaucoma"], seed=2, eyes=2, unknown=6
        ),
        "coast": make_finding_site(folder / "coast", 50, ["retinopathy", "oedema", "glaucoma"], seed=3),
    }
