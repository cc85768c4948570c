"""The presets against the publications. The expected values are typed from those, not from the YAML."""

import pandas as pd
import pytest

from ocufed.study.loading import load_study, preset_files, read_study_file, without_pooled_arms
from site_data_prep.partition import Shares, partition_site

RETINOPATHY = [
    f"dr-{data}{kind}" for data in ("messidor", "kaggle") for kind in ("", "-arriving", "-reference")
]
RESNET, VIT = ("resnet18", 512), ("vit_base_mae", 224)


def values(settings, *names):
    return tuple(getattr(settings, name) for name in names)


@pytest.mark.parametrize("name", ["fedted", *RETINOPATHY])
def test_a_preset_is_listed_can_be_copied_out_and_can_become_a_job(name, invoke, tmp_path):
    title = preset_files()[name].read_text().splitlines()[0].removeprefix("# ")
    assert [name, title] in [line.split(maxsplit=1) for line in invoke("presets").output.splitlines()]
    assert invoke("presets", name, "--out", tmp_path / "mine.yaml").exit_code == 0
    assert load_study(tmp_path / "mine.yaml") == load_study(name)
    assert without_pooled_arms(read_study_file(name))[0].study.name == name


def test_fedted_has_every_arm_of_the_paper():
    found = [
        (
            (arm.model.name, arm.model.size),
            arm.model.ensemble,
            arm.pretrain and arm.pretrain.method,
            arm.pretrain and arm.pretrain.public and values(arm.pretrain.public, "name", "epochs"),
            arm.strategy,
        )
        for arm in load_study("fedted").arms.values()
    ]
    published = [
        (model, 1, method, None, strategy)
        for model, method in [(RESNET, None), (VIT, None), (VIT, "mae")]
        for strategy in ("local", "fedavg")
    ] + [
        (RESNET, 5, None, None, "local"),
        (VIT, 1, "mae", ("ffhq", 30), "local"),
        (RESNET, 1, "simclr", None, "local"),
        (RESNET, 1, "simclr", ("ffhq", 30), "local"),
    ]
    assert sorted(map(repr, found)) == sorted(map(repr, published))


def test_fedted_has_the_papers_schedules():
    study = load_study("fedted")
    assert (study.task.images, len(study.sites), study.evaluation.folds) == ("face", 2, 10)
    for arm in study.arms.values():
        federated = arm.strategy == "fedavg"
        assert arm.model.pretrained is True and arm.model.trainable == "all"
        assert (arm.personalize and arm.personalize.epochs) == (10 if federated else None)
        for fit in filter(None, [arm.train, arm.pretrain]):
            assert values(fit, "rounds", "local_epochs") == ((10, 10) if federated else (50, 1))
            assert values(fit, "optimizer", "weight_decay") == ("adamw", 1e-5)
            assert values(fit, "schedule", "min_lr") == ("cosine", 1e-5)
        assert arm.train.keep == "best" and arm.train.patience
        augment = arm.train.augment
        assert augment.crop < 1 and augment.rotation and augment.horizontal_flip and augment.rand_augment
        if fit := arm.pretrain:
            assert values(fit, "lr", "warmup_epochs", "warmup_start", "mask_ratio") == (2e-5, 5, 0.01, 0.75)
            assert fit.augment.crop < 1 and bool(fit.augment.colour_jitter) == (fit.method == "simclr")


@pytest.mark.parametrize("name", RETINOPATHY)
def test_the_retinopathy_presets_have_the_thesiss_recipe(name):
    study = load_study(name)
    assert values(study.task, "labels", "scale") == (
        "referable",
        "messidor" if "messidor" in name else "icdr",
    )
    assert (study.preprocessing.method, study.external, study.evaluation.folds) == ("otsu", ("aptos",), 1)
    for arm in study.arms.values():
        assert values(arm.model, "name", "size", "pretrained") == ("resnet50", 900, True)
        assert values(arm.model, "dropout", "trainable") == (0.4, "all")
        assert values(arm.train, "optimizer", "lr", "momentum", "batch_size") == ("sgd", 1e-3, 0.9, 4)
        assert values(arm.train, "loss", "focal_gamma", "keep", "patience") == ("focal", 1.5, "last", None)
        augment = arm.train.augment
        assert values(augment, "horizontal_flip", "vertical_flip", "rotation") == (0.5, 0.3, 40)
        assert values(augment, "crop", "colour_jitter", "rand_augment") == (1, 0, False)
        assert arm.pretrain is None


@pytest.mark.parametrize(
    ("name", "sites", "schedule"),
    [
        ("dr-messidor", 3, (50, 5, False)),
        ("dr-kaggle", 10, (50, 3, False)),
        ("dr-messidor-arriving", 3, (4, 10, True)),
        ("dr-kaggle-arriving", 10, (4, 10, True)),
    ],
)
def test_the_federations_have_the_thesiss_sites_rounds_and_strategies(name, sites, schedule):
    study = load_study(name)
    assert len(study.sites) == sites
    assert {values(arm.train, "rounds", "local_epochs", "arriving") for arm in study.arms.values()} == {
        schedule
    }
    strategies = {"fedavg", "fedprox", "scaffold"} | (set() if "arriving" in name else {"pooled"})
    assert {arm.strategy for arm in study.arms.values()} == strategies
    assert study.arms["fedprox"].mu == "adaptive"


@pytest.mark.parametrize(("data", "other"), [("messidor", "kaggle"), ("kaggle", "messidor")])
def test_a_reference_is_one_place_and_gives_the_other_federation_its_model(data, other):
    study = load_study(f"dr-{data}-reference")
    (arm,) = study.arms.values()
    # A local arm's model would stay at the site, and a pooled arm cannot run in a job.
    assert (study.sites, arm.strategy) == ((data,), "fedavg")
    assert {each.model for each in load_study(f"dr-{other}").arms.values()} == {arm.model}


@pytest.mark.parametrize(
    ("names", "by"),
    [
        (["fedted"], Shares(2)),
        (["dr-kaggle", "dr-kaggle-arriving"], Shares(10, size_ratio=5)),
        (["dr-messidor", "dr-messidor-arriving"], "Ophthalmologic department"),
    ],
)
def test_the_sites_are_named_as_partition_names_them(names, by, make_site, tmp_path):
    departments = ["Service Ophtalmologie Lariboisière", "CHU de St Etienne", "LaTIM - CHU de BREST"]
    columns = pd.DataFrame({"label": ["0", "2"] * 30, "Ophthalmologic department": departments * 20})
    parts = partition_site(make_site(columns), tmp_path / "parts", by).parts
    assert {load_study(name).sites for name in names} == {tuple(parts)}
