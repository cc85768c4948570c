"""A kit's folder: whose it is, whom it talks to, and the site's own files in it."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.x509.oid import NameOID

from ocufed.errors import OcufedError
from ocufed.federation.job import PACKAGE
from ocufed.study.policy import settings_name
from ocufed.study.problems import Problem
from site_data_prep.files import write_atomically

RESOURCES, AUTHORIZATION, PRIVACY = "resources.json", "authorization.json", "privacy.json"
GUARD = {"id": "guard", "path": PACKAGE + "kit.guard.Guard"}
JOB_REAPER = {"id": "job_reaper", "path": PACKAGE + "kit.server.JobReaper"}
_ENVIRONMENT = {
    # OpenMP's spinning threads make training many times slower beside other work.
    "OMP_WAIT_POLICY": "PASSIVE",
    # FLARE sends up to 64 MB ahead, and all of that again every 5 s until it is acknowledged, which jams a
    # slow link. With these, nothing is sent twice at 1 Mbit/s.
    "NVFLARE_STREAMING_WINDOW_SIZE": 4 * 2**20,
    "NVFLARE_STREAMING_ACK_INTERVAL": 2**20,
    "NVFLARE_STREAMING_RETRY_WAIT": 60,
    # A stream outlasts a cut of five minutes, if its connection does.
    "NVFLARE_STREAMING_RETRY_TIMEOUT": 300,
    "NVFLARE_STREAMING_ACK_PROGRESS_TIMEOUT": 300,
}


@dataclass(frozen=True)
class Kit:
    """The folder that `nvflare package` or `nvflare provision` makes for one site, or for the server."""

    folder: Path
    role: str
    """`client` or `server`, as in the names of the kit's files."""

    @classmethod
    def at(cls, folder: Path) -> "Kit":
        """Return the kit in this folder, and refuse a folder that holds none."""
        for role in ("client", "server"):
            if (folder / "startup" / f"fed_{role}.json").is_file():
                return cls(folder, role)
        raise OcufedError(
            f"{folder} is no kit of a site or a server. Give the folder that holds `startup` and `local`."
        )

    @property
    def local(self) -> Path:
        return self.folder / "local"

    @property
    def settings_file(self) -> Path:
        """The file that holds a site's folder and policy."""
        return self.local / settings_name(self.name)

    def startup(self, name: str) -> Path:
        return self.folder / "startup" / name

    def certificate(self, name: str) -> x509.Certificate:
        try:
            return x509.load_pem_x509_certificate(self.startup(name).read_bytes())
        except ValueError:
            raise OcufedError(f"{self.startup(name)} is damaged. Unpack the kit again.") from None

    @property
    def name(self) -> str:
        subject = self.certificate(f"{self.role}.crt").subject
        return str(subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)

    @property
    def server(self) -> tuple[str, int]:
        """The host and the port of the project's server."""
        config = json.loads(self.startup(f"fed_{self.role}.json").read_bytes())
        host, _, port = config["servers"][0]["service"]["target"].rpartition(":")
        return host, int(port)

    @property
    def uses_mutual_tls(self) -> bool:
        """Whether the connection is encrypted, and both ends show a certificate. That is FLARE's default."""
        config = json.loads(self.startup(f"fed_{self.role}.json").read_bytes())
        own = config["client"] if self.role == "client" else config["servers"][0]
        return bool(own.get("connection_security", "mtls") == "mtls")

    @property
    def is_stock(self) -> bool:
        """Whether the kit was made without Ocufed's builder."""
        built = [RESOURCES, AUTHORIZATION]
        if self.role == "client":
            built.append(PRIVACY)
        return not all((self.local / name).exists() for name in built)

    def read(self, name: str) -> dict[str, Any]:
        """Return the content of a JSON file in the kit's `local` folder."""
        try:
            return dict(json.loads((self.local / name).read_bytes()))
        except ValueError as error:
            raise OcufedError(f"{self.local / name} is damaged ({error}). Restore the file.") from None

    def write(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.local / name, (json.dumps(content, indent=2) + "\n").encode())

    def grants(self, right: str) -> bool:
        """Return whether the kit gives this right of FLARE's to any role."""
        roles = self.read(AUTHORIZATION).get("permissions", {}).values()
        return any((role if isinstance(role, str) else role.get(right, "none")) != "none" for role in roles)

    @property
    def accepts_code(self) -> bool:
        """Whether the kit runs jobs that carry their own code."""
        return self.grants("byoc")

    @property
    def has_guard(self) -> bool:
        return GUARD in self.read(RESOURCES).get("components", [])

    @property
    def lacks_guard(self) -> bool:
        """Whether the site's kit needs the guard and has none. One that accepts code may do without."""
        return not (self.is_stock or self.accepts_code or self.has_guard)


def set_environment() -> None:
    """Set our defaults for OpenMP and FLARE's streams in this process. Its jobs inherit them."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, str(value))


def path_problems(folder: Path) -> list[Problem]:
    """Return a problem for the kit's path, and for Python's, if FLARE cannot run jobs from it.

    FLARE starts a job by splitting a command line that holds both paths, unquoted.
    """
    remedies = {folder.resolve(): "Choose a folder", Path(sys.executable): "Make Python's environment anew"}
    return [
        Problem(
            "paths", f"FLARE cannot run jobs from {path}. {remedy} under a path without spaces or ' \" \\ #."
        )
        for path, remedy in remedies.items()
        if re.search(r"""[\s'"\\#]""", str(path))
    ]
