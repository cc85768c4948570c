"""A site's side of secure aggregation: what its masks are bound to, and which losses go under them.

Masks cancel only between sites that hold the same of all that the server ever sent for the stage. Otherwise a
server could silence all sites but one, with an encoder of zeros or a poisoned earlier round, and read that
site's update from the sum (Pasquini et al. 2022).
"""

import secrets
from dataclasses import replace

import numpy as np

from ocufed.messages import Curves, Refusal, TaskConfig
from ocufed.release.masked_curves import mask_curves
from ocufed.site.context import Site
from ocufed.study.plan import Stage, trainers
from ocufed.study.planner import folds_of
from ocufed.study.privacy import is_masked
from ocufed.updates.codec import Question
from ocufed.updates.masks import Masks
from ocufed.updates.weighting import Tensors

_HISTORY = "history"


def validating_folds(site: Site) -> list[int]:
    """Return the folds in which the site has enough validation patients to add their loss to a masked sum."""
    stages = site.plan.stages.values()
    if not any(is_masked(site.study, stage) and not stage.method.reads_features for stage in stages):
        return []
    return [fold for fold in folds_of(site.study) if _can_validate(site, fold)]


def _can_validate(site: Site, fold: int) -> bool:
    return bool(site.data.split(fold, "validation")["patient"].nunique() >= site.settings.policy.min_cell)


class MaskedTask:
    """One task of a masked stage. Making it checks the keys, so that false ones cost no round's work."""

    def __init__(self, site: Site, task: str, config: TaskConfig) -> None:
        self._site, self._task, self._config, self._stage = site, task, config, site.stage(config)
        self._key = f"{self._stage.key}.{_HISTORY}"
        roster, codec = trainers(site.study, self._stage), site.release.codec(self._stage, task)
        assert site.keys and isinstance(codec, Masks)
        self.codec = replace(
            codec, site=site.name, secrets=site.keys.secrets(config.keys, roster), used=site.masked
        )
        self._check_validators(self._stage, roster)
        self._earlier = self._history()

    def _check_validators(self, stage: Stage, roster: list[str]) -> None:
        """Refuse unless the sum of validation losses covers none, or else every site that can, and two."""
        if not (listed := set(self._config.validators)):
            return
        site = self._site
        assert stage.fold is not None
        shared = len(listed) > 1 and listed <= set(roster) and not stage.method.reads_features
        if not shared or (site.name in listed) != _can_validate(site, stage.fold):
            raise Refusal("keys", "The server's list of validating sites would single out one site's loss.")

    def _history(self) -> bytes:
        """Return the digest of the question whose round left the state that this task goes on from."""
        checkpoints, accepted = self._site.checkpoints, self._config.accepted.get(self._site.name, 0)
        if not (accepted and checkpoints.has_round(self._key, accepted)):
            return b""
        return checkpoints.load_round(self._key, accepted)[_HISTORY]["digest"].tobytes()

    def begin(self) -> None:
        """Mark the round's state as this site's alone, so that a round that fails half-way matches none."""
        self._save_history(secrets.token_bytes(32), keep=None)

    def question(self, tensors: Tensors) -> Question:
        """Return the task's question, with all that the server sent earlier and that shaped the answer."""
        site, stage = self._site, self._stage
        asked = site.release.question(stage, self._task, self._config, tensors)
        earlier = site.study_text, site.frozen_digest(stage), self._earlier
        return replace(asked, text=repr((asked.text, *earlier)).encode())

    def hide(self, curves: Curves, question: Question) -> Curves:
        """Return the curves under masks, without the validation unless the site is one of the validators."""
        if self._site.name not in self._config.validators:
            curves = curves.model_copy(update={"validation": None})
        return mask_curves(curves, self.codec, question.digest)

    def end(self, question: Question) -> None:
        """Record which question left the round's state, for the masks of the next round."""
        accepted = self._config.accepted.get(self._site.name, 0)
        self._save_history(question.digest, keep=[accepted, accepted - 1])

    def _save_history(self, digest: bytes, keep: list[int] | None) -> None:
        if self._task == "train":
            groups = {_HISTORY: {"digest": np.frombuffer(digest, np.uint8)}}
            self._site.checkpoints.save_round(self._key, self._config.round, groups, keep)
