"""Whose kit a folder is, and whom it talks to."""

import json
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.x509.oid import NameOID

from ocufed.errors import OcufedError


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
