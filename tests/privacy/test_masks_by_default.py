"""What a study that says nothing of privacy keeps from the server, also from one that cheats."""

import copy

import numpy as np
import pytest

from ocufed import OcufedError, load_study
from ocufed.federation.kit.settings_file import default_text
from ocufed.federation.shareables import pack_answer, pack_task, read_answer, read_config, read_tensors
from ocufed.messages import Curves
from ocufed.release.masked_curves import mask_curves, readable_curves
from ocufed.report.build import build_report
from ocufed.study.documents import parse_yaml
from ocufed.study.loading import WITHOUT_MASKS, preset_files, read_study_file
from ocufed.study.policy import Policy
from ocufed.study.records import ALL_SITES, Training, Validation
from ocufed.updates.keys import KeyRing
from ocufed.updates.masks import Masks
from small_sites import write_study

THREE = ["north", "south", "coast"]
HEAD = {"strategy": "linear_probe", "train": {"rounds": 40, "penalty": 1}}


@pytest.fixture(autouse=True)
def no_site_pages(monkeypatch):
    monkeypatch.setattr("ocufed.site.results.write_site_page", lambda *given, **named: None)


def curves_sent(hospitals):
    documents = (read_answer(answer).documents for *_, answer in hospitals.answers)
    return [each["curves"] for each in documents if "curves" in each]


def ask_directly(hospitals, site, task, config, tensors):
    """Send a site a task of which the server's own code knows nothing, and return its answer."""
    engine, executor, gate = hospitals._executors[site]
    context = engine.new_context()
    answer = executor.execute(task, pack_task(config, copy.deepcopy(tensors)), context, engine.abort)
    return read_answer(gate.process(answer, context))


def zeroed(tensors):
    """Return the weights with every norm's scale and bias at zero, so that all features are zero."""
    return {"weights": {name: a * (a.ndim > 1) for name, a in tensors["weights"].items()}}


def test_every_preset_has_masks_unless_one_site_trains():
    for name in preset_files():
        study = load_study(name)
        assert study.privacy.secure_aggregation == (len(study.sites) > 1), name


def test_going_without_takes_the_studys_word_and_the_sites(tmp_path):
    study, new_kit = write_study(tmp_path), Policy(**parse_yaml(default_text(), "kit")["policy"])

    def objections(policy, *changes):
        problems = policy.problems(load_study(study, changes), "north")
        return [each for each in problems if each.where == "secure_aggregation"]

    assert not read_study_file(study).problems and not objections(new_kit)
    with pytest.raises(OcufedError, match="secure_aggregation to false"):
        load_study(study, ["federation.min_sites=1"])
    assert objections(new_kit, "federation.min_sites=1", WITHOUT_MASKS)
    assert not objections(Policy(), "federation.min_sites=1", WITHOUT_MASKS)
    # Nothing is summed where every site trains alone.
    assert not read_study_file(study, ["federation.min_sites=1", "arms.fedavg.strategy=local"]).problems

    (warning,) = read_study_file(study, ["sites=[north]"]).problems
    assert warning.warning and "reads its own update" in warning.text
    assert objections(new_kit, "sites=[north]")
    widened = read_study_file(load_study(study, ["sites=[north]"]), ["sites=[north, south]"])
    assert widened.study.privacy.secure_aggregation


def test_masked_curves_add_up_to_the_hand_calculation():
    rings = [KeyRing(name, b"", None) for name in "abc"]
    roster = {ring.site: ring.public for ring in rings}
    own = {
        "a": Curves(training=Training(loss=1, images=30), validation=Validation(loss=2, images=6, correct=5)),
        "b": Curves(training=Training(loss=5, images=10), validation=Validation(loss=4, images=2, correct=0)),
        "c": Curves(training=Training(loss=300, images=100_000), clipped=7),
    }
    masks = {ring.site: Masks(32, ring.site, ring.secrets(roster, "abc")) for ring in rings}
    sent = {site: mask_curves(own[site], masks[site], b"round 1") for site in own}
    assert all(each == Curves(masked=each.masked) for each in sent.values())
    total = readable_curves(sent)[ALL_SITES]
    assert total.training == Training(loss=total.training.loss, images=100_040) and total.clipped == 7
    assert total.training.loss == pytest.approx(30_000_080 / 100_040, abs=1e-10)
    assert (total.validation.loss, total.validation.correct) == (pytest.approx(2.5, abs=1e-10), 5)
    for other in (mask_curves(own["c"], masks["c"], b"round 2"), own["c"]):
        with pytest.raises(OcufedError, match="did not cancel"):
            readable_curves(sent | {"c": other})


def test_no_sites_loss_leaves_and_training_goes_as_without_masks(federation, all_sites, tmp_path):
    network = {"strategy": "fedprox", "mu": "adaptive", "train": {"rounds": 6, "patience": 2, "lr": 0.1}}
    network["train"]["optimizer"] = "sgd"
    arms = {
        "head": HEAD | {"personalize": {}},
        "network": network | {"personalize": {"epochs": 1}},
        "local": {"strategy": "local", "train": {"rounds": 1}},
    }
    study = write_study(tmp_path, sites=THREE, arms=arms)
    plain, masked = (federation(all_sites, policy={"min_cell": 1}) for _ in range(2))
    expected, record = plain.run(study, WITHOUT_MASKS), masked.run(study)
    assert record.finished and any(each.validation for each in curves_sent(plain))
    assert not any(each.training or each.validation for each in curves_sent(masked))

    for key, stage in record.plan.stages.items():
        ours, theirs = record.stages[key], expected.stages[key]
        if stage.at_sites:
            assert ours.kept == theirs.kept and ours.rounds[0].sites == sorted(THREE)
            assert not any(each.training or each.validation for each in ours.rounds)
            continue
        if stage.method.reads_features:
            assert len(ours.rounds) > 10 and not any(each.validation for each in ours.rounds)
        else:
            assert ours.kept == theirs.kept
            assert [each.settings for each in ours.rounds] == [each.settings for each in theirs.rounds]
            parts, total = theirs.rounds[0].validation.values(), ours.rounds[0].validation[ALL_SITES]
            assert total.correct == sum(part.correct for part in parts)
            mean = np.average([part.loss for part in parts], weights=[part.images for part in parts])
            assert total.loss == pytest.approx(mean, abs=1e-5)
        parts = theirs.rounds[0].training.values()
        mean = np.average([part.loss for part in parts], weights=[part.images for part in parts])
        assert ours.rounds[0].training[ALL_SITES].loss == pytest.approx(mean, abs=1e-9)
        assert all(list(each.training) == [ALL_SITES] for each in ours.rounds)
    page = " ".join(build_report(masked.download).read_text().split())
    assert "masked their updates and losses" in page and "kept the losses of their own models" in page


@pytest.mark.parametrize("arm", [HEAD, {"strategy": "fedavg", "model": {"trainable": "head"}}])
@pytest.mark.parametrize("then_the_true_one", [False, True])
def test_an_encoder_of_zeros_at_two_sites_does_not_show_the_third(
    federation, all_sites, tmp_path, arm, then_the_true_one
):
    hospitals, frozen = federation(all_sites), {}

    def cheat(site, task, config, data):
        if site != "north" and task == "receive":
            frozen[site] = config, read_tensors(data)
        elif site in frozen:
            first, true = frozen.pop(site)
            ask_directly(hospitals, site, "receive", first, zeroed(true))
            if then_the_true_one:
                # The site builds its network from the zeros, and then stores the true weights.
                ask_directly(hospitals, site, task, config, read_tensors(data))
                ask_directly(hospitals, site, "receive", first, true)

    hospitals.before = cheat
    assert (
        "masks did not cancel" in hospitals.run(write_study(tmp_path, sites=THREE, arms={"a": arm})).failure
    )
    updates = [next(iter(read_answer(answer).tensors.values())) for *_, answer in hospitals.answers[-3:]]
    total = np.concatenate([sum(each[name] for each in updates).ravel() for name in updates[0]])
    # A true sum is a small number, whose leading byte is 0 or 255.
    assert np.isin(total >> (8 * total.itemsize - 8), (0, 255)).mean() < 0.2


def test_frozen_weights_of_another_type_are_refused(federation, tmp_path):
    def as_whole_numbers(site, task, config, data):
        if task == "receive":
            weights = {name: a.view(f"i{a.itemsize}") for name, a in read_tensors(data)["weights"].items()}
            data.update(pack_task(config, {"weights": weights}))

    hospitals = federation()
    hospitals.before = as_whole_numbers
    assert "its policy does not" in hospitals.run(write_study(tmp_path, arms={"a": HEAD})).failure


@pytest.mark.parametrize("replay", ["honest", "poisoned", "poisoned, then failing"])
def test_a_round_replayed_to_poison_two_sites_optimizers_is_noticed(federation, all_sites, tmp_path, replay):
    hospitals, first = federation(all_sites), {}

    def cheat(site, task, config, data):
        if (task, config.round) == ("train", 1):
            first[site] = config, read_tensors(data)
        elif (task, config.round) == ("train", 2):
            config, tensors = first[site]
            honest = replay == "honest" or site == "north"
            assert ask_directly(hospitals, site, task, config, tensors if honest else zeroed(tensors)).tensors
            if replay.endswith("failing"):
                assert "error" in ask_directly(hospitals, site, task, config, {}).documents

    hospitals.before = cheat
    record = hospitals.run(write_study(tmp_path, sites=THREE), "train.rounds=2")
    assert record.finished if replay == "honest" else "masks did not cancel" in record.failure


def test_no_task_gets_one_sites_loss(federation, all_sites, tmp_path):
    hospitals, causes = federation(all_sites, policy={"min_cell": 2}), []

    def cheat(site, task, config, data):
        if (site, task) == ("north", "validate"):
            assert config.validators == sorted(THREE)
            for other, changed in (
                ("train_alone", {"round": 1}),
                ("personalize", {"round": 1}),
                ("validate", {"validators": ["north"]}),
                ("validate", {"validators": ["north", "nobody"]}),
                # The sum of all minus this one would be north's.
                ("validate", {"validators": ["coast", "south"]}),
            ):
                asked = read_config(data).model_copy(update=changed)
                answer = ask_directly(hospitals, site, other, asked, read_tensors(data))
                causes.append(answer.documents["error"].cause)

    hospitals.before = cheat
    assert hospitals.run(write_study(tmp_path, sites=THREE), "train.rounds=1").finished
    assert causes == ["policy", "policy", "keys", "keys", "keys"]


@pytest.mark.parametrize(
    ("strategy", "changes", "policy"),
    [("fedavg", [], {}), ("local", [], {}), ("local", [WITHOUT_MASKS], {"secure_aggregation": True})],
)
def test_the_gate_lets_out_no_unmasked_loss(federation, tmp_path, strategy, changes, policy):
    def with_loss(site, task, config, answer):
        if task.startswith("train"):
            message = read_answer(answer)
            assert not message.documents["curves"].training
            message.documents["curves"].training = Training(loss=1, images=30)
            return pack_answer(message)

    hospitals = federation(policy=policy)
    hospitals.inside = with_loss
    record = hospitals.run(write_study(tmp_path), f"arms.fedavg.strategy={strategy}", *changes)
    assert "its gate refused" in record.failure and not curves_sent(hospitals)


def test_twelve_small_sites_train_under_masks(federation, all_sites, tmp_path):
    sites = {f"clinic-{number}": all_sites["coast"] for number in range(12)}
    arms = {
        "network": {"strategy": "fedavg", "train": {"rounds": 2}},
        "head": HEAD | {"train": {"rounds": 3}},
    }
    record = federation(sites).run(write_study(tmp_path, sites=list(sites), arms=arms))
    assert record.finished
    network, _ = record.stages.values()
    own = record.sites["clinic-0"].folds[0].train
    assert network.rounds[0].training[ALL_SITES].images == 12 * own
    assert network.kept == {"global": 2} and not any(each.validation for each in network.rounds)
