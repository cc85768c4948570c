"""The app holds patients' data, so it is shut."""

import http.client
import logging
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from werkzeug.exceptions import NotFound

from app.visiting import Visitor, words
from ocufed.app.guard import Secrets
from ocufed.app.server import listening
from ocufed.app.serving import send_picture
from ocufed.errors import OcufedError
from ocufed.stored.home import Home


def addresses(app, method):
    rules = [rule for rule in app.url_map.iter_rules() if method in rule.methods]
    return [re.sub(r"<[^>]*>", "1", rule.rule) for rule in rules]


def test_no_address_answers_without_the_token_of_this_start(visitor, home):
    stranger, earlier = visitor.app.test_client(), Visitor(home).secrets
    stranger.set_cookie("ocufed-80", earlier.cookie)
    for address in [*addresses(visitor.app, "GET"), "/static/app.css", "/nowhere"]:
        for token in ("", earlier.entry, "é", visitor.secrets.form):
            assert stranger.get(address, query_string={"token": token}).status_code == 403, address
    assert visitor.get("/").status_code == 200


def test_the_token_leaves_the_address_for_a_cookie_that_no_script_or_other_site_gets(visitor):
    response = visitor.app.test_client().get(f"/?token={visitor.secrets.entry}")
    assert response.location == "/"
    assert {"HttpOnly", "SameSite=Strict"} <= set(response.headers["Set-Cookie"].split("; "))


@pytest.mark.parametrize("host", ["example.org", "localhost.example.org", "localhost:81", "a@localhost"])
def test_another_host_is_refused_even_with_the_token(visitor, host):
    request = {"headers": {"Host": host}, "environ_overrides": {"SERVER_PORT": "80"}}
    assert visitor.client.get(f"/?token={visitor.secrets.entry}", **request).status_code == 403


def test_nothing_changes_without_the_forms_token(visitor):
    assert len(addresses(visitor.app, "POST")) >= 3
    for address in addresses(visitor.app, "POST"):
        for token in ("", Secrets().form, visitor.secrets.entry):
            assert visitor.client.post(address, data={"form_token": token}).status_code == 403, address


@pytest.mark.parametrize("address", ["/", "/static/app.js", "/nowhere"])
def test_no_answer_is_cached_or_may_load_anything_from_elsewhere(visitor, address):
    headers = visitor.get(address).headers
    assert (headers["Cache-Control"], headers["Referrer-Policy"]) == ("no-store", "no-referrer")
    sources = {word for part in headers["Content-Security-Policy"].split(";") for word in part.split()[1:]}
    assert sources == {"'none'", "'self'", "data:"}


def test_only_pictures_inside_the_folder_are_sent(visitor, tmp_path):
    chosen, outside = tmp_path / "chosen", tmp_path / "chosen-not"
    for path in (chosen / "in" / "a.jpg", chosen / "manifest.csv", outside / "b.jpg"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"pixels")
    (chosen / "link.jpg").symlink_to(outside / "b.jpg")
    (chosen / "linked").symlink_to(outside)
    (chosen / "loop.jpg").symlink_to(chosen / "loop.jpg")
    refused = ["../chosen-not/b.jpg", str(outside / "b.jpg"), "link.jpg", "linked/b.jpg", "loop.jpg"]
    with visitor.app.test_request_context():
        with send_picture(chosen, "in/a.jpg") as response:
            assert response.mimetype == "image/jpeg"
        for name in [*refused, "manifest.csv", "in", "missing.jpg", "a\0.jpg"]:
            with pytest.raises(NotFound):
                send_picture(chosen, name)


def test_a_fault_is_logged_without_its_text_or_its_address(visitor, monkeypatch, caplog):
    name = "Jane Doe"
    monkeypatch.setattr(Home, "sites", lambda home: {}[name])
    with caplog.at_level(logging.DEBUG):
        response = visitor.get("/", patient=name)
    assert response.status_code == 500 and "a fault in Ocufed" in words(response)
    assert "KeyError" in caplog.text and "start.py" in caplog.text and "Jane" not in caplog.text


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OcufedError, match=f"Port {port} cannot"), listening(tmp_path, port=port):
            pass


def test_a_site_is_no_home(tmp_path):
    (tmp_path / "site.json").touch()
    with pytest.raises(OcufedError, match="is a site"), listening(tmp_path):
        pass
    assert not (tmp_path / "app").exists()


def test_the_command_prints_one_line_and_listens_on_loopback_alone(tmp_path):
    program = (
        "import sys; sys.modules.update(torch=None, nvflare=None); import ocufed.cli.main as m; m.main()"
    )
    command = [sys.executable, "-c", program, "app", "--home", tmp_path / "new", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            address = urlsplit(process.stdout.readline().strip())
            assert address.hostname == "127.0.0.1"
            connection = http.client.HTTPConnection(address.netloc)
            connection.request("GET", f"/?{address.query}")
            cookie = connection.getresponse().headers["Set-Cookie"].split(";")[0]
            connection.close()
            connection.request("GET", "/", headers={"Cookie": cookie})
            assert b"What would you like to do?" in connection.getresponse().read()
            sockets = psutil.Process(process.pid).net_connections()
            assert [each.laddr for each in sockets if each.status == "LISTEN"] == [
                ("127.0.0.1", address.port)
            ]
            with pytest.raises(OcufedError, match="already open"), listening(tmp_path / "new"):
                pass
        finally:
            process.kill()
        assert process.stdout.read() == ""
    with listening(tmp_path / "new") as server:
        assert urlsplit(server.address).query != address.query
