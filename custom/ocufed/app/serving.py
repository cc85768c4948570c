"""Sending files from a folder that the home has recorded, and none from outside it."""

from pathlib import Path

from flask import Response, abort, send_file

_PICTURES = {".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png"}
# A stored page runs as a stranger to the app, and can load nothing.
_STORED_PAGE_POLICY = (
    "sandbox allow-scripts allow-modals; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)


def file_inside(folder: Path, name: str) -> Path:
    """Return the file `name` under the folder. If it is missing, or `..` or a link leads out, "not found"."""
    try:
        path = (folder / name).resolve(strict=True) if not Path(name).anchor else abort(404)
    except (OSError, ValueError, RuntimeError):
        abort(404)
    return path if path.is_relative_to(folder.resolve()) and path.is_file() else abort(404)


def send_picture(folder: Path, name: str) -> Response:
    """Send a JPEG or PNG file from under the folder."""
    path = file_inside(folder, name)
    return send_file(path, _PICTURES.get(path.suffix.lower()) or abort(404))


def send_page(folder: Path, name: str) -> Response:
    """Send a self-contained page that Ocufed has written under the folder, such as a report."""
    response = send_file(file_inside(folder, name), "text/html")
    response.headers["Content-Security-Policy"] = _STORED_PAGE_POLICY
    return response


def send_download(folder: Path, name: str) -> Response:
    """Send a file from under the folder, for the browser to save."""
    return send_file(file_inside(folder, name), "application/octet-stream", as_attachment=True)
