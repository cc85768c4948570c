"""A round's losses and counts under masks: each site hides its own, and the server reads their sums.

A site's loss at weights that the server knows is one equation in its patients, and each round adds another.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ocufed.errors import OcufedError
from ocufed.messages import Curves
from ocufed.study.records import ALL_SITES, Training, Validation
from ocufed.updates.codec import Question
from ocufed.updates.masks import Masks

_KIND, _BITS = "curves", 64
# Masks of 64 bits hold values up to 2^16. In this unit, a site's summed loss may reach 2^26.
_UNIT = 2.0**10


class _Sums(NamedTuple):
    """What a site reports of a round, in a form that adds up over sites."""

    training_images: float = 0
    training_loss: float = 0
    validation_images: float = 0
    validation_loss: float = 0
    classified: float = 0
    correct: float = 0
    clipped: float = 0
    sites: float = 1
    """Adds up to the number of sites if the masks cancel, and to a random number if they do not."""


def mask_curves(curves: Curves, masks: Masks, digest: bytes) -> Curves:
    """Return the curves as they leave a site. `masks` has its secrets, and `digest` is the question's."""
    sums = _Sums(clipped=curves.clipped)
    if training := curves.training:
        sums = sums._replace(training_images=training.images, training_loss=training.loss * training.images)
    if validation := curves.validation:
        images = validation.images
        sums = sums._replace(validation_images=images, validation_loss=validation.loss * images)
        if validation.correct is not None:
            sums = sums._replace(classified=images, correct=validation.correct)
    codec = Masks(_BITS, masks.site, masks.secrets, masks.used)
    question = replace(_question(len(masks.secrets) + 1), text=digest)
    masked = codec.encode(question, _KIND, {_KIND: np.array(sums) / _UNIT}, 1)[_KIND]
    return Curves(masked=masked.astype("<u8").tobytes().hex())


def readable_curves(told: Mapping[str, Curves]) -> dict[str, Curves]:
    """Return what the server can read of the sites' curves: each site's, or under masks those of all."""
    if any(each.masked for each in told.values()):
        return {ALL_SITES: _summed(told.values())}
    return dict(told)


def _summed(told: Collection[Curves]) -> Curves:
    codec, sums = Masks(_BITS), _Sums(sites=0)
    if all(each.masked for each in told):
        parts = {str(i): {_KIND: np.frombuffer(bytes.fromhex(c.masked), "<u8")} for i, c in enumerate(told)}
        total = codec.decode(_question(len(told)), _KIND, codec.combine(parts, {}), 1)[_KIND]
        sums = _Sums(*(total * _UNIT).tolist())
    if abs(sums.sites - len(told)) > 1e-6:
        raise OcufedError(
            "The sites' masks did not cancel, so the sites do not all hold the same study, weights and "
            "earlier rounds. Nothing of this round was used. Start the study afresh."
        )
    curves = Curves(clipped=round(sums.clipped))
    if images := round(sums.training_images):
        curves.training = Training(loss=sums.training_loss / images, images=images)
    if images := round(sums.validation_images):
        correct = round(sums.correct) if round(sums.classified) else None
        curves.validation = Validation(loss=sums.validation_loss / images, images=images, correct=correct)
    return curves


def _question(sites: int) -> Question:
    """Return a question under which every site has the weight 1, so that their values are added."""
    return Question(b"", {}, {_KIND: {_KIND: ((len(_Sums._fields),), "float64")}}, (), sites)
