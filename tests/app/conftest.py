"""The app on a new home: through Flask's test client, and in Chromium against a real server on loopback."""

import threading

import pytest
from werkzeug.serving import make_server

from app.clinic import Clinic, make_models
from app.visiting import Visitor
from ocufed.stored.home import Home


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return home


@pytest.fixture
def kit():
    """A module that tests studies overrides this."""


@pytest.fixture
def visitor(home, kit):
    visitor = Visitor(home, kit)
    yield visitor
    visitor.workshop.close()


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return make_models(tmp_path_factory.mktemp("screening-models"))


@pytest.fixture
def clinic(home, models, tmp_path):
    return Clinic(home, models, tmp_path / "day")


@pytest.fixture
def page(browser, visitor):
    """The visitor's app at 1366 x 625. A script's error, a broken policy or an outside request fails."""
    # Unlike waitress, this server can be stopped from another thread.
    server = make_server("127.0.0.1", 0, visitor.app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    address, faults = f"http://127.0.0.1:{server.port}", []
    try:
        with browser.new_context(viewport={"width": 1366, "height": 625}, base_url=address) as context:
            context.set_default_timeout(20_000)
            context.on("weberror", lambda error: faults.append(error.error))
            context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
            context.on("request", lambda each: each.url.startswith(address) or faults.append(each.url))
            page = context.new_page()
            page.goto(f"/?token={visitor.secrets.entry}")
            yield page
    finally:
        server.shutdown()
    assert not faults
