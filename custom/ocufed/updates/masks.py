"""Secure aggregation: pairwise masks that cancel in the sum (Bonawitz et al. 2017), with no dropouts.

A site sends its share of the mean as whole numbers modulo 2^bits, plus one mask for each peer, which that
peer subtracts. The server can read the sum of all, and nothing less.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ocufed.updates.codec import Codec, Layout, Question, digest_of
from ocufed.updates.keys import UntrustedKey
from ocufed.updates.weighting import Arrays

# The largest size that a value may have, or under 32 bits its change in a round.
_WIDE_RANGE = 2.0**16
_COUNTER_RANGE = 2.0**20
_PARAMETER_RANGE = 2.0**6
_STATISTIC_RANGE = 2.0**10


@dataclass
class Masks(Codec):
    """The codec of secure aggregation. Sites add masks to their updates, and the server sums them."""

    bits: int
    """The width of a masked value: 32 or 64."""
    site: str = ""
    secrets: Mapping[str, bytes] = field(default_factory=dict)
    """The secret shared with each other site, by its name. The server has none."""
    used: dict[bytes, bytes] = field(default_factory=dict)
    """A digest of each answer that was masked, by its question, so that no mask hides two answers."""

    def encoded_layout(self, layout: Layout) -> Layout:
        return {name: (shape, f"uint{self._bits(name)}") for name, (shape, _) in layout.items()}

    def encode(self, question: Question, kind: str, update: Arrays, images: int) -> Arrays:
        if not (self.secrets and images <= question.images):
            raise UntrustedKey("The task would leave this site's update unmasked, or overflow the sum.")
        encoded = {}
        for name, array in update.items():
            steps, bits = self._steps(question, kind, name, array, images), self._bits(name)
            encoded[name] = np.array(steps, dtype=f"int{bits}").view(f"uint{bits}")

        # Sites that were asked different things get masks that do not cancel.
        context, content = question.digest + kind.encode(), digest_of(b"", {kind: encoded})
        if self.used.setdefault(context, content) != content:
            raise UntrustedKey("The server asked again for an answer that has changed, under the same masks.")
        for peer, secret in self.secrets.items():
            key = HKDF(hashes.SHA256(), 32, salt=None, info=context).derive(secret)
            stream = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()
            for name in sorted(encoded):
                array = encoded[name]
                mask = np.frombuffer(stream.update(bytes(array.nbytes)), array.dtype.newbyteorder("<"))
                (np.add if self.site < peer else np.subtract)(array, mask.reshape(array.shape), out=array)
        return encoded

    def combine(self, updates: Mapping[str, Arrays], sizes: Mapping[str, int]) -> Arrays:
        names = next(iter(updates.values()))
        return {name: np.asarray(reduce(np.add, (each[name] for each in updates.values()))) for name in names}

    def decode(self, question: Question, kind: str, combined: Arrays, images: int) -> Arrays:
        decoded = {}
        for name, (_, dtype) in question.layouts[kind].items():
            origin, limit, most = self._frame(question, kind, name)
            step = limit / most * question.images / images
            mean = combined[name].view(f"int{self._bits(name)}") * np.asarray(step, np.float64) + origin
            # A counter's mean can lie on a half, and must not be pushed off it.
            decoded[name] = np.asarray(mean if "float" in dtype else np.rint(np.round(mean, 2))).astype(dtype)
        return decoded

    def _bits(self, name: str) -> int:
        return self.bits

    def _steps(self, question: Question, kind: str, name: str, array: np.ndarray, images: int) -> np.ndarray:
        """Return the site's share of the mean as whole numbers, which masks can be added to."""
        origin, limit, most = self._frame(question, kind, name)
        change = np.subtract(array, origin, dtype=np.float64)
        if beyond := np.count_nonzero(np.abs(change) > limit):
            change, self.clipped = np.clip(change, -limit, limit), self.clipped + beyond
        return np.rint(change * (images / question.images * most / limit))

    def _frame(self, question: Question, kind: str, name: str) -> tuple[np.ndarray, np.ndarray | float, int]:
        """Return the fixed-point scale of an array: its origin, its limit, and the steps up to that limit.

        The origin is public. A value is sent as its distance from the origin, and is cut at the limit.
        """
        steps = 2 ** (self.bits - 2)
        if self.bits == 64:
            return np.zeros(()), _WIDE_RANGE, steps
        origin = question.tensors.get(kind, {}).get(name, np.zeros(()))
        if name in question.parameters:
            return origin, _PARAMETER_RANGE, steps
        if origin.dtype.kind != "f":
            return origin, _COUNTER_RANGE, steps
        return origin, np.maximum(4 * np.abs(origin, dtype=np.float64), _STATISTIC_RANGE), steps
