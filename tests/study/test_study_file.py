import codecs
import re
from pathlib import Path

import pytest

from ocufed import OcufedError, load_study
from ocufed.study import schema
from ocufed.study.classes import classes_of
from ocufed.study.loading import preset_files, read_study_file
from ocufed.study.planner import plan_study
from small_sites import write_study

EXAMPLE = preset_files()["three-hospitals"].read_text()


def saved(tmp_path, content):
    (tmp_path / "study.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / "study.yaml"


def test_the_example_is_valid_and_its_arms_inherit_its_settings():
    study = load_study("three-hospitals")
    assert (study.sites, study.external) == (("idrid", "rahim", "odir"), ("aptos",))
    assert [arm.strategy for arm in study.arms.values()] == [
        "local",
        "pooled",
        "fedavg",
        "fedprox",
        "scaffold",
    ]
    assert {(arm.model.name, arm.train.rounds) for arm in study.arms.values()} == {("resnet18", 8)}


def test_four_keys_are_enough(tmp_path):
    study = load_study(
        saved(tmp_path, "{name: a, task: {images: fundus}, sites: [1, b], arms: {c: {strategy: fedavg}}}")
    )
    assert study.sites == ("1", "b") and study.arms["c"].train.optimizer == "adamw"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + EXAMPLE.encode(),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("0.001", "1e-3"),
    ],
    ids=["byte-order mark", "UTF-16", "Windows line ends", "1e-3"],
)
def test_a_file_as_people_save_it_gives_the_same_study(tmp_path, content):
    assert load_study(saved(tmp_path, content)) == load_study("three-hospitals")


def test_values_are_read_as_written(tmp_path):
    text = """
    name: 2024_1
    task: {images: face, labels: [no, yes]}
    sites: [007, 2024_01, 1e3, 2024-01-02]
    model: {pretrained: no}
    train: {rounds: 010, arriving: Yes}
    seed: 0123
    arms: {off: {strategy: fedavg}, 01: {strategy: local}, true: {strategy: local}}
    """
    file = read_study_file(saved(tmp_path, text))
    for study in (file.study, load_study(saved(tmp_path, file.text))):
        assert (study.name, study.train.rounds, study.seed) == ("2024_1", 10, 123)
        assert study.sites == ("007", "2024_01", "1e3", "2024-01-02") and study.task.labels == ("no", "yes")
        assert list(study.arms) == ["off", "01", "true"]
        assert study.model.pretrained is False and study.train.arriving is True


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        ("task.labels=[a]", "or be a list of at least 2 values."),
        ("model.pretrained=[1]", "It should be true or false, or be text."),
    ],
)
def test_a_refused_value_is_told_what_would_do_in_plain_words(change, wanted):
    with pytest.raises(OcufedError) as error:
        load_study("dr-fast", [change])
    assert str(error.value).endswith(wanted)


def test_every_problem_is_listed_once_with_its_remedy(tmp_path):
    text = EXAMPLE.replace("rounds:", "ronds:").replace("lr: 0.001", "lr: -1").replace("[aptos]", "[odir]")
    with pytest.raises(OcufedError) as error:
        load_study(saved(tmp_path, text.replace("{strategy: local}", "{strategy: local, mu: 1}")))
    assert str(error.value).splitlines() == [
        "4 problems to mend first:",
        "- train.lr: -1 is not allowed. It should be greater than 0.",
        "- train.ronds: unknown key. Did you mean 'rounds'?",
        "- sites: 'odir' stands twice in sites and external. List each site once.",
        "- arms.local: mu has no effect under local. Remove it, or use strategy fedprox.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no settings"),
        ("name: a\n\tsites: []", "line 2"),
        (EXAMPLE + "\n  local: {strategy: pooled}", "'local' stands twice"),
        ("name: café".encode("cp1252"), "Save it as UTF-8"),
        ("name: !!python/object/apply:os.getcwd []", "line 1"),
        ("#" * 2_000_000, "larger than"),
        ("a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "more than"),
        (EXAMPLE + "\nformat_version: 2", "newer Ocufed"),
        (EXAMPLE.replace("idrid", "../up"), "no usable name"),
        (EXAMPLE.replace("rounds: 8", "rounds: yes"), "not true or false"),
    ],
    ids=lambda value: None if len(value) < 25 else "...",
)
def test_a_faulty_file_gets_a_message(tmp_path, content, message):
    with pytest.raises(OcufedError, match=message):
        load_study(saved(tmp_path, content))


def test_set_wins_over_an_arms_own_value_and_adds_no_stage(tmp_path):
    arms = {
        "plain": {"strategy": "fedavg", "train": {"rounds": 50, "lr": 0.5}, "pretrain": None},
        "rich": {"strategy": "fedavg", "pretrain": {"method": "simclr"}, "personalize": {}},
        "gone": {"strategy": "local"},
    }
    changes = [
        "train.rounds=2",
        "pretrain={method: simclr, rounds: 3}",
        "arms.*.personalize.epochs=4",
        "arms.gone=null",
    ]
    plain, rich = load_study(write_study(tmp_path, arms=arms), changes).arms.values()
    assert (plain.train.rounds, plain.train.lr, plain.pretrain, plain.personalize) == (2, 0.5, None, None)
    assert (rich.train.rounds, rich.train.lr, rich.pretrain.rounds, rich.personalize.epochs) == (
        2,
        0.01,
        3,
        4,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("rounds", "write KEY=VALUE"),
        ("train.optimizer=lbfgs", "trains a head alone"),
        ("finetune={lr: 0.001, min_lr: 0.01}", "finetune.min_lr is above finetune.lr"),
        ("finetune.head_lr=1e30", "at most 100"),
        ("federation.min_sites=4", "only 3 sites train"),
        ("train.local_epochs=1000000000", "train.local_epochs: 1000000000 is not allowed"),
        ("compute.threads=100000", "at most 1,024"),
        ("train.lr=1e30", "at most 100"),
        ("arms.fedprox.mu=1e30", "at most 10,000"),
        ("arms.fedavg.personalize.lr=1e30", "arms.fedavg.personalize.lr"),
        ("task.images=face", "List the labels"),
    ],
)
def test_an_impossible_change_is_refused(change, message):
    with pytest.raises(OcufedError, match=message):
        load_study("three-hospitals", [change])


@pytest.mark.parametrize("name", preset_files())
def test_a_loaded_study_can_be_run_as_it_is(name):
    assert read_study_file(load_study(name)).study == load_study(name)
    # Its two hospitals are warned that masks hide their updates from the server alone, and a single
    # site that it has none.
    expected = [("privacy.secure_aggregation", True)] * (name == "ted-best" or name.endswith("-reference"))
    assert [(each.where, each.warning) for each in read_study_file(name).problems] == expected


def test_arms_that_share_a_stage_plan_it_once(tmp_path):
    shared = {"strategy": "fedavg", "pretrain": {"method": "simclr"}}
    arms = {"a": shared, "b": shared | {"personalize": {}}, "c": shared | {"train": {"lr": 0.5}}}
    plan = plan_study(load_study(write_study(tmp_path, arms=arms, evaluation={"folds": 2})))
    kinds = [stage.kind for stage in plan.stages.values()]
    assert [kinds.count(kind) for kind in ("pretrain", "train", "personalize")] == [2, 4, 2]


@pytest.mark.parametrize(
    ("labels", "classes", "positive"),
    [
        ("referable", [0, 0, 1, 1, 1], (1,)),
        ("grades", [0, 1, 2, 3, 4], (2, 3, 4)),
        ("grades_01_merged", [0, 0, 1, 2, 3], (1, 2, 3)),
        ("grade_0_against_3", [0, None, None, 1, None], (1,)),
    ],
)
def test_the_label_schemes(labels, classes, positive):
    found = classes_of(schema.Task(images="fundus", labels=labels))
    assert (list(found.of_label.values()), found.positive) == (classes, positive)


def test_the_manual_names_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "study-file.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    blocks = [
        each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, schema.Settings)
    ]
    assert not {name for block in blocks for name in block.model_fields} - named
