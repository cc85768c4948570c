"""In CI, a test that skips for want of weights, a browser or a namespace fails the run."""

from types import SimpleNamespace

import pytest


@pytest.mark.parametrize(
    ("reason", "strict", "outcome"),
    [
        ("the weights of resnet18 are absent", "1", "failed"),
        ("needs a network namespace with loopback alone", "1", "failed"),
        ("there is no CUDA device", "1", "skipped"),
        ("the weights of resnet18 are absent", "", "skipped"),
    ],
)
def test_an_unexpected_skip_fails(request, monkeypatch, reason, strict, outcome):
    monkeypatch.setenv("OCUFED_STRICT_SKIPS", strict)
    conftest = request.config.pluginmanager.get_plugin(str(request.config.rootpath / "tests" / "conftest.py"))
    report = SimpleNamespace(skipped=True, outcome="skipped", longrepr=("a.py", 1, f"Skipped: {reason}"))
    for hook in (conftest.pytest_runtest_makereport(), conftest.pytest_make_collect_report()):
        next(hook)
        with pytest.raises(StopIteration) as end:
            hook.send(SimpleNamespace(**vars(report)))
        assert end.value.value.outcome == outcome
