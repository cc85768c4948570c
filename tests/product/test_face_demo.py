from ocufed import read_results
from ocufed.demo.run import run_demo
from ocufed.report.build import build_report


def test_the_face_demos_federation_learns(federation, tmp_path, monkeypatch):
    def in_process(study, sites, out, say):
        hospitals = federation(sites)
        hospitals.run(study, "arms.local=null", "arms.*.personalize=null", "final=false")
        return build_report(hospitals.download)

    monkeypatch.setattr("ocufed.actions.simulation.simulate", in_process)
    results = read_results(run_demo("ted", tmp_path / "demo").parent)
    assert results.query("metric == 'auc' and site == 'coast' and fold == 'all'")["value"].item() >= 0.75
