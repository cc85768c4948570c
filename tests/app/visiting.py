"""Using the app without a browser."""

import html
import re

from ocufed.app.factory import create_app
from ocufed.app.guard import Secrets


class Visitor:
    """Starts the app on a home, and comes in with its token. A second one is the app after a restart."""

    def __init__(self, home, kit=None):
        self.secrets = Secrets()
        self.app = create_app(home, kit, self.secrets)
        self.workshop = self.app.extensions["ocufed"].workshop
        self.client = self.app.test_client()
        self.client.get(f"/?token={self.secrets.entry}")

    def get(self, url, **arguments):
        return self.client.get(url, query_string=arguments or None, follow_redirects=True)

    def post(self, url, data=None, /, **fields):
        """Sends a form, waits for any work that it starts, and returns the page on which that ends."""
        response = self.client.post(url, data={"form_token": self.secrets.form, **(data or {}), **fields})
        self.workshop.wait()
        return self.get(response.location) if response.location else response


def words(response):
    """The text of a page, without its tags."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
