from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public photographs and sheets are not at {folder}")
    return folder


@pytest.fixture
def images(tmp_path):
    """A folder for a test's photographs. Its site is written beside it."""
    (tmp_path / "photographs").mkdir()
    return tmp_path / "photographs"


@pytest.fixture
def page(browser):
    """The test fails if the page's script does, or if the page asks for anything but a file."""
    with browser.new_context(viewport={"width": 1300, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert not faults
