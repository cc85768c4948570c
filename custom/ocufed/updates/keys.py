"""The secrets that sites share in pairs, from keys that the server passes on and cannot replace."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa, x25519
from pydantic import Field, StringConstraints

from ocufed.settings import Settings

# FLARE and TLS sign with a kit's key too, and nothing that they sign starts with this byte.
_PREFIX = b"\xffOcufed mask key\0"
_SIGNING = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH), hashes.SHA256()

Hex = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{2})*$", max_length=8192)]
Fingerprint = Annotated[str, StringConstraints(pattern=r"^SHA256:[0-9a-f]{64}$")]


def fingerprint_of(certificate: x509.Certificate) -> str:
    """Return the SHA-256 of the certificate's public key. A renewal that keeps the key keeps it too."""
    key = certificate.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return f"SHA256:{hashlib.sha256(key).hexdigest()}"


class UntrustedKey(Exception):
    """The keys or the task that the server sent would not keep this site's update hidden."""


class PublicKey(Settings):
    """A site's X25519 key for one job, with the signature and certificate that vouch for it."""

    key: Annotated[Hex, Field(min_length=64, max_length=64)]
    signature: Hex = ""
    certificate: Hex = ""

    @property
    def signer(self) -> str | None:
        """The fingerprint of the kit's key in `certificate`, if any. `KeyRing` checks the signature."""
        try:
            return fingerprint_of(x509.load_der_x509_certificate(bytes.fromhex(self.certificate)))
        except ValueError:
            return None


@dataclass(frozen=True)
class Credentials:
    """The private key and the certificates from a site's kit, in PEM."""

    key: bytes
    certificate: bytes
    root: bytes
    server: str
    """The name in the server's certificate, which the same root has signed."""


class KeyRing:
    """One site's key pair for one job. A simulation has no credentials, so its keys are unsigned."""

    def __init__(self, site: str, study: bytes, credentials: Credentials | None) -> None:
        """`study` is a digest of the study, on which all sites must agree."""
        self.site, self._study, self._credentials = site, study, credentials
        self._private = x25519.X25519PrivateKey.generate()
        self.public = PublicKey(key=self._private.public_key().public_bytes_raw().hex())
        if credentials:
            signer = serialization.load_pem_private_key(credentials.key, None)
            assert isinstance(signer, rsa.RSAPrivateKey)
            certificate = x509.load_pem_x509_certificate(credentials.certificate)
            self.public = PublicKey(
                key=self.public.key,
                signature=signer.sign(self._statement(site, self.public), *_SIGNING).hex(),
                certificate=certificate.public_bytes(serialization.Encoding.DER).hex(),
            )

    def secrets(self, roster: Mapping[str, PublicKey], sites: Sequence[str]) -> dict[str, bytes]:
        """Return the secret that this site shares with each other site, by that site's name.

        `roster` holds the keys that the server passed on. It must name exactly the study's `sites`.
        """
        if sorted(roster) != sorted(sites) or roster.get(self.site) != self.public:
            raise UntrustedKey("The server's list of keys is not that of the study's sites.")
        secrets = {}
        for peer in set(sites) - {self.site}:
            try:
                if self._credentials:
                    self._verify(peer, roster[peer], self._credentials)
                theirs = x25519.X25519PublicKey.from_public_bytes(bytes.fromhex(roster[peer].key))
                secrets[peer] = self._private.exchange(theirs) + self._study
            except (InvalidSignature, TypeError, ValueError):
                raise UntrustedKey(f"The key that the server gave for {peer} is not that site's.") from None
        return secrets

    def _verify(self, peer: str, public: PublicKey, credentials: Credentials) -> None:
        """Raise unless the key was signed by `peer`, under a current certificate of this project."""
        certificate = x509.load_der_x509_certificate(bytes.fromhex(public.certificate))
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(credentials.root))
        names = [each.value for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
        current = certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc
        signer = certificate.public_key()
        if not (current and names == [peer] != [credentials.server] and isinstance(signer, rsa.RSAPublicKey)):
            raise InvalidSignature
        signer.verify(bytes.fromhex(public.signature), self._statement(peer, public), *_SIGNING)

    def _statement(self, site: str, public: PublicKey) -> bytes:
        """Return the bytes that a site signs, which bind its key to its name and to the study."""
        return _PREFIX + self._study + bytes.fromhex(public.key) + site.encode()
