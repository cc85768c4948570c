"""The server's work in each round of a network's stage.

FLARE's `ScatterAndGather` runs the loop and holds the global model. Each of its calls ends here:

    persistor.load        load       the model to go on from
    broadcast_and_wait    begin      whom to ask, and with what
    aggregator.accept     accept     check one site's update
    aggregator.aggregate  aggregate  combine them, and take the method's step
    persistor.save        save       the checkpoint, then the record
"""

import time
from collections.abc import Callable, Collection

import numpy as np

from ocufed.messages import Message
from ocufed.methods.head import among_labellers
from ocufed.methods.local_steps import LocalSteps
from ocufed.server.history import History
from ocufed.server.inquiry import UpdateInquiry
from ocufed.server.run import Run
from ocufed.study.classes import head_sizes
from ocufed.study.plan import Stage
from ocufed.study.records import GLOBAL
from ocufed.training.selection import kept_round, out_of_patience
from ocufed.training.shapes import shapes_of
from ocufed.updates.compression import CHANGE, RANGE, tagged, with_tag
from ocufed.updates.weighting import Arrays, Losses, Tensors

_CODEC = "codec"


class Rounds:
    def __init__(
        self,
        run: Run,
        stage: Stage,
        method: LocalSteps,
        history: History,
        first_weights: Callable[[], Arrays],
    ) -> None:
        self._run, self._stage, self._method, self._history = run, stage, method, history
        self._first_weights = first_weights
        self._parameters, self._codec = shapes_of(run.study, stage).parameters, run.release.codec(stage)
        self._method_state: Tensors = {}
        self._codec_state: Tensors = {}
        self._inquiry: UpdateInquiry | None = None
        self._scattered: Tensors = {}
        self._started = 0.0
        self.left = self._count_left()
        """The rounds that are still to run. It falls to 0 early when the patience runs out."""

    @property
    def done(self) -> int:
        return len(self._history.rounds)

    @property
    def broadcasts(self) -> tuple[str, ...]:
        """The kinds of tensor that go to the sites with the model."""
        return self._method.broadcasts

    @property
    def broadcast(self) -> Tensors:
        """The tensors that go to the sites with the model, from the method's state."""
        return {kind: self._method_state[kind] for kind in self.broadcasts}

    @property
    def validation_losses(self) -> list[Losses]:
        """Each round's validation losses. They come with the next round's updates, so the newest has none."""
        return [each.validation for each in self._history.rounds]

    @property
    def accepted(self) -> dict[str, int]:
        """The last round that was taken from each site."""
        return {site: each.number for each in self._history.rounds for site in each.sites}

    def load(self) -> Arrays:
        """Return the global model of the last finished round, or the first, and restore what goes with it."""
        if not self.done:
            weights = self._first_weights()
            self._method_state = self._method.first_state({name: weights[name] for name in self._parameters})
            return weights
        stored = self._run.checkpoints.load_round(self._stage.key, self.done)
        weights, self._codec_state = stored.pop("weights"), with_tag(_CODEC, stored)
        self._method_state = {kind: arrays for kind, arrays in stored.items() if not kind.startswith(_CODEC)}
        return weights

    def begin(self, scattered: Tensors) -> UpdateInquiry:
        """Return the round's task, for the global model and the variate that FLARE scatters."""
        run, self._scattered = self._run, scattered
        settings = self._method.round_settings([each.training for each in self._history.rounds])
        config = run.config(self.done + 1, settings=settings, accepted=self.accepted)
        tensors = scattered | tagged(RANGE, with_tag(RANGE, self._codec_state))
        fewest = run.study.federation.min_sites
        self._started = time.monotonic()
        self._inquiry = UpdateInquiry(
            run, self._stage, "train", config, tensors, fewest, self.compressed(tensors)
        )
        return self._inquiry

    def accept(self, site: str, message: Message) -> None:
        """Keep a site's update, or raise an error that names the site and what is wrong."""
        assert self._inquiry
        self._inquiry.accept(site, message)

    def aggregate(self) -> Arrays:
        """Combine the accepted updates, and return the next global model."""
        inquiry, old = self._inquiry, self._scattered
        assert inquiry
        self._inquiry, self._scattered = None, {}
        means = inquiry.combine(self._method.over_enrolled)
        if self._stage.scope == "federated" and self._stage.objective == "classify":
            means["weights"] = among_labellers(
                old["weights"], means["weights"], self._shares(inquiry.answers)
            )
        if self.done:
            self._history.add_validation(inquiry.answers)
        self._history.add_round(inquiry.answers, self._started, inquiry.config.settings)
        weights, self._method_state = self._method.step(
            old["weights"], means, self._method_state, self._parameters
        )
        # Under compression the server goes on from the rounded tensors, as the sites will.
        new, self._codec_state = self._codec.publish(
            old, self.broadcast | {"weights": weights}, means, self._codec_state
        )
        weights = new.pop("weights")
        self._method_state |= new
        return weights

    def save(self, weights: Arrays) -> None:
        """Save the round's checkpoint, and then the record that counts the round as finished."""
        keep = [self.done - 1, kept_round(self._stage.fit, self.validation_losses[:-1])]
        stored = {"weights": weights} | self._method_state | tagged(_CODEC, self._codec_state)
        self._run.checkpoints.save_round(self._stage.key, self.done, stored, keep)
        self._run.save()
        self.left = self._count_left()

    def compressed(self, tensors: Tensors) -> dict[str, Tensors]:
        """Return what stands for `tensors` at each site that holds the last round's: their change in 8 bits.

        It is empty without compression.
        """
        changes = {
            kind: each for kind, each in with_tag(CHANGE, self._codec_state).items() if kind in tensors
        }
        if not changes:
            return {}
        brief = {kind: tensors[kind] for kind in tensors if kind not in changes} | tagged(CHANGE, changes)
        return dict.fromkeys(self._history.rounds[-1].sites, brief)

    def _shares(self, present: Collection[str]) -> np.ndarray:
        """Return, for each row of the head, the share of these sites' images that lie at its labellers."""
        run = self._run
        enrolled = run.release.enrolled_images(self._stage, run.record.sites)
        total = sum(enrolled[site] for site in present)
        shares = [
            sum(enrolled[site] for site in present if site in sites) / total
            for sites in run.record.labellers.values()
        ]
        return np.repeat(shares, head_sizes(run.study.task))

    def _count_left(self) -> int:
        if out_of_patience(self._stage.fit, self.validation_losses[:-1]):
            return 0
        return self._history.last_round(GLOBAL) - self.done
