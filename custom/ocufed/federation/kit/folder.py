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
from ocufed.study.policy import Policy, read_site_settings, settings_name
from ocufed.study.problems import Problem
from site_data_prep.files import write_atomically

RESOURCES, AUTHORIZATION, PRIVACY = "resources.json", "authorization.json", "privacy.json"
GUARD = {"id": "guard", "path": PACKAGE + "kit.guard.Guard"}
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
    folder: Path
    role: str
    """`client` or `server`, as in the names of the kit's files."""

    @classmethod
    def at(cls, folder: Path) -> "Kit":
        for role in ("client", "server"):
            if (folder / "startup" / f"fed_{role}.json").is_file():
                return cls(folder, role)
        raise OcufedError(
            f"{folder} is no kit of a site or a server. Give the folder that holds `startup` and `local`."
        )

    @property
    def local(self) -> Path:
        return self.folder / "local"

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
        config = json.loads(self.startup(f"fed_{self.role}.json").read_bytes())
        host, _, port = config["servers"][0]["service"]["target"].rpartition(":")
        return host, int(port)

    @property
    def is_stock(self) -> bool:
        """Whether it was made without Ocufed's builder."""
        return not all((self.local / name).exists() for name in (PRIVACY, RESOURCES, AUTHORIZATION))

    def read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.local / name).read_bytes()))
        except ValueError as error:
            raise OcufedError(f"{self.local / name} is damaged ({error}). Restore the file.") from None

    def write(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.local / name, (json.dumps(content, indent=2) + "\n").encode())

    def grants(self, right: str) -> bool:
        """To any role."""
        roles = self.read(AUTHORIZATION).get("permissions", {}).values()
        return any((role if isinstance(role, str) else role.get(right, "none")) != "none" for role in roles)

    @property
    def has_guard(self) -> bool:
        return GUARD in self.read(RESOURCES).get("components", [])


def set_environment() -> None:
    """The defaults of a kit's process, which its jobs inherit."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, str(value))


def path_problems(folder: Path) -> list[Problem]:
    """FLARE starts a job by splitting a command line that holds both these paths, unquoted."""
    remedies = {folder.resolve(): "Choose a folder", Path(sys.executable): "Make Python's environment anew"}
    return [
        Problem(
            "paths", f"FLARE cannot run jobs from {path}. {remedy} under a path without spaces or ' \" \\ #."
        )
        for path, remedy in remedies.items()
        if re.search(r"""[\s'"\\#]""", str(path))
    ]


def settings_text() -> str:
    policy = Policy()
    return f"""\
# This site's settings. They stay here, and no job can change them.
folder:    # the folder from `ocufed prepare`; `ocufed site setup` fills it in
policy:
  studies: {policy.studies}    # or the names of the studies to accept: [three-hospitals]
  tasks: [{", ".join(policy.tasks)}]
  min_cell: {policy.min_cell}    # the fewest patients in any group that is described or scored
  share_local_models: {json.dumps(policy.share_local_models)}    # may local and personalized models leave?
  columns: [{", ".join(policy.columns)}]    # by which patients may be counted and scored
  label_columns: [{", ".join(policy.label_columns)}]    # which a study may learn, or compare
  secure_aggregation: false    # true: updates leave only under masks
  epsilon:    # the most for one study; with it or a total, only private studies are accepted
  total_epsilon:    # the most over all studies
"""


def set_up(kit: Kit, folder: Path) -> Path:
    """Point the kit at a site folder, and add the guard if it lacks that. Returns the settings' file."""
    if kit.role != "client":
        raise OcufedError(f"{kit.folder} is the server's kit, which holds no data. Give a site's kit.")
    # Here, because it brings pandas, and the guard keeps this module in the site's idle process.
    from site_data_prep.site import read_site

    read_site(folder)
    path = kit.local / settings_name(kit.name)
    text = path.read_text(encoding="utf-8-sig") if path.exists() else settings_text()
    line = f"folder: {json.dumps(str(folder.resolve()), ensure_ascii=False)}"
    text, found = re.subn(r"(?m)^folder:.*$", lambda _: line, text)
    write_atomically(path, (text if found else f"{line}\n{text}").encode())
    if not (kit.is_stock or kit.has_guard):
        resources = kit.read(RESOURCES)
        kit.write(RESOURCES, resources | {"components": [*resources.get("components", []), GUARD]})
    read_site_settings(path)
    return path
