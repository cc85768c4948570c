"""What keeps the app shut: who may ask, who may change something, and what a page may load."""

from dataclasses import dataclass, field
from secrets import compare_digest, token_urlsafe

from flask import Flask, Response, redirect, request
from werkzeug.wrappers import Response as AnyResponse

FORM_TOKEN = "form_token"
_HOSTS = ("127.0.0.1", "localhost")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_SHUT = (
    "Ocufed is shut to this window.\n\n"
    "Open the address that `ocufed app` printed when it started. That address is new at each start."
)
_STALE = (
    "Nothing was changed, because this form is not from the app as it runs now.\n\n"
    "Go back, reload the page, and try again."
)


@dataclass(frozen=True)
class Secrets:
    """The secrets of one start. None is stored, and none gives away another."""

    # In the printed address. It is exchanged for the cookie.
    entry: str = field(default_factory=token_urlsafe)
    cookie: str = field(default_factory=token_urlsafe)
    # In every form, where another site's page cannot read it.
    form: str = field(default_factory=token_urlsafe)


def guard(app: Flask, secrets: Secrets) -> None:
    """Put the checks before every request of the app, its static files included."""
    app.jinja_env.globals["form_token"] = secrets.form
    app.before_request(lambda: _admit(secrets))
    app.after_request(_with_headers)


def _admit(secrets: Secrets) -> AnyResponse | None:
    """Return the refusal or the way in, or None to let the request go on."""
    port = request.environ["SERVER_PORT"]
    # Another name that leads to this address is another site's: DNS rebinding.
    if request.host.removesuffix(f":{port}") not in _HOSTS:
        return _refusal(_SHUT)
    # Browsers share cookies among ports, so two apps on one computer need two names.
    cookie = f"ocufed-{port}"
    if _same(request.args.get("token"), secrets.entry):
        response = redirect("/")
        response.set_cookie(cookie, secrets.cookie, httponly=True, samesite="Strict")
        return response
    if not _same(request.cookies.get(cookie), secrets.cookie):
        return _refusal(_SHUT)
    if request.method not in ("GET", "HEAD") and not _same(request.form.get(FORM_TOKEN), secrets.form):
        return _refusal(_STALE)
    return None


def _same(given: str | None, secret: str) -> bool:
    return compare_digest((given or "").encode(), secret.encode())


def _refusal(text: str) -> Response:
    return Response(text, 403, mimetype="text/plain")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Content-Security-Policy", _POLICY)
    return response
