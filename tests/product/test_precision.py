"""What `check` expects of a site's intervals."""

from evaluation.synthetic_scores import make_study
from ocufed.checks.precision import expected_intervals
from ocufed.data.site import SiteData
from small_sites import make_site


def test_patients_with_a_photograph_of_each_class_give_an_auc(tmp_path):
    site = make_site(tmp_path, [0, 3] * 8)
    data = SiteData(site, make_study(), external=True)
    data.rows["patient"] = data.rows.groupby("target").cumcount().astype(str)
    told = expected_intervals(data, min_cell=5)
    assert told.startswith(
        "tests 8 patients, 8 of them positive and 8 with a negative photograph: AUC 0.90 ("
    )
