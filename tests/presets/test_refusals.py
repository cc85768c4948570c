"""Impossible requests are refused before any training."""

import pandas as pd
import pytest

from ocufed.study.loading import load_study

# No weights are needed to refuse, and none must be fetched.
RANDOM_START = ("--set", "model.pretrained=false")


def labelled(**counts):
    return pd.DataFrame(
        {"label": [label.removeprefix("grade_") for label, n in counts.items() for _ in range(n)]}
    )


@pytest.fixture
def faces(make_site):
    def options(cases=10):
        first, second, public = (
            make_site(columns, "face", "periocular")
            for columns in (
                labelled(control=12, ted=10),
                labelled(control=12, ted=cases),
                pd.DataFrame({"label": [""] * 3}),
            )
        )
        sites = ("--site", f"site-1={first}", "--site", f"site-2={second}")
        return (*RANDOM_START, *sites, "--public", f"ffhq={public}")

    return options


@pytest.fixture
def fundi(make_site):
    def options(method="otsu"):
        found = list(RANDOM_START)
        for site in load_study("dr-messidor").all_sites:
            columns = labelled(grade_0=6, grade_1=6, grade_2=6, grade_3=6)
            folder = make_site(columns, method=method, scale="icdr" if site == "aptos" else "messidor")
            found += ["--site", f"{site}={folder}"]
        return found

    return options


@pytest.fixture
def refusal(invoke, tmp_path):
    def simulate(*arguments):
        result = invoke("simulate", *arguments, "--out", tmp_path / "run")
        assert result.exit_code == 1 and not (tmp_path / "run").exists()
        return " ".join(result.output.split())

    return simulate


def test_sites_that_fit_pass_also_on_two_scales_under_referable(invoke, faces, fundi):
    for arguments in (("fedted", *faces()), ("dr-messidor", *fundi())):
        result = invoke("check", *arguments, "--no-estimate")
        assert result.exit_code == 0, result.output


def test_more_folds_than_patients_of_a_class(refusal, faces):
    text = refusal("fedted", *faces(cases=9))
    assert "site-2" in text and "9 patients of class ted" in text and "site-1" not in text


def test_mae_on_a_resnet(refusal, faces):
    text = refusal("fedted", *faces(), "--set", "arms.simclr-local.pretrain.method=mae")
    assert "simclr-local" in text and "needs a plain ViT, and resnet18 is none" in text


def test_ffhq_without_its_folder(refusal, faces):
    assert "--public ffhq=" in refusal("fedted", *faces()[:-2])


@pytest.mark.parametrize("scheme", ["grades", "grades_01_merged", "grade_0_against_3"])
def test_two_grading_scales_under_any_other_scheme(scheme, refusal, fundi):
    text = refusal("dr-messidor", *fundi(), "--set", f"task.labels={scheme}")
    assert all(words in text for words in ("aptos", "icdr", "messidor", "referable"))


def test_sites_cropped_otherwise_than_the_thesis_did(refusal, fundi):
    text = refusal("dr-messidor-arriving", *fundi(method="field_of_view"))
    assert "field_of_view" in text and "otsu" in text


def test_missing_weights(refusal, fundi, tmp_path, monkeypatch):
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    assert "weights for resnet50 are missing" in refusal("dr-messidor", *fundi()[len(RANDOM_START) :])
