"""The weights that a stage starts from: the stage before it, the model of `--init`, or fresh ones."""

from functools import cached_property

from torch import Tensor

from ocufed.methods.head import WEIGHT, blank_head
from ocufed.models.model_file import ModelInfo, load_model
from ocufed.models.weights import pretrained_source
from ocufed.server.run import Run
from ocufed.study.plan import Stage
from ocufed.training.shapes import frozen_names, shapes_of
from ocufed.training.start import continued, fresh_weights, head_fits, with_encoder
from ocufed.updates.weighting import Arrays


class Start:
    def __init__(self, run: Run, stage: Stage) -> None:
        self._run, self._stage = run, stage

    def record_origin(self) -> None:
        """Record the published weights that the stage's arms go back to, whose licence passes on to them."""
        run, stage = self._run, self._stage
        arms = set(run.plan.arms[stage.key]) & set(run.study.trained_arms) - set(run.record.pretrained)
        if arms and not stage.start:
            source = self._init_file[1].pretrained_weights if run.init else pretrained_source(stage.model)
            run.record.pretrained |= dict.fromkeys(sorted(arms), source)

    def frozen_part(self) -> Arrays:
        names = frozen_names(self._run.study, self._stage)
        return {name: array for name, array in self._whole().items() if name in names}

    def trained_part(self) -> Arrays:
        """Return the weights that are not frozen. If the stage before was local, each site completes them."""
        run, stage = self._run, self._stage
        if stage.kind == "personalize" and stage.start:
            return run.checkpoints.load_result(stage.start.key)
        if stage.method.reads_features and not self._takes_whole_init:
            return blank_head(*shapes_of(run.study, stage).whole[WEIGHT][0])
        frozen = frozen_names(run.study, stage)
        return {name: array for name, array in self._whole().items() if name not in frozen}

    def _whole(self) -> Arrays:
        run, stage = self._run, self._stage
        if self._takes_whole_init:
            return self._init
        fresh = fresh_weights(run.study, stage, pretrained=not (stage.start or self._init))
        if not stage.start:
            return with_encoder(fresh, self._init)
        known = run.checkpoints.frozen_part if stage.start.at_sites else run.checkpoints.whole_result
        return continued(stage, fresh, known(stage.start))

    @property
    def _takes_whole_init(self) -> bool:
        return bool(self._init) and self._run.progress(self._stage).from_init == "model"

    @cached_property
    def _init_file(self) -> tuple[list[dict[str, Tensor]], ModelInfo]:
        assert self._run.init
        return load_model(self._run.init)

    @cached_property
    def _init(self) -> Arrays:
        """The weights of `--init`, if this stage starts from them. The record notes how much of them fits."""
        run, stage = self._run, self._stage
        if stage.start or not run.init:
            return {}
        members, info = self._init_file
        whole = stage.objective == "classify" and head_fits(info, run.study, stage.model)
        run.progress(stage).from_init = "model" if whole else "encoder"
        run.record.init_trained_at = list(info.trained_at)
        return {name: tensor.numpy() for name, tensor in members[stage.member % len(members)].items()}
