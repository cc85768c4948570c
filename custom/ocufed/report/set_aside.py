"""What the report says of patients who were not tested because a model had seen them."""

from collections.abc import Iterator

from ocufed.report.run import Run
from ocufed.report.wording import counted, listed, quoted
from ocufed.study.records import INIT, is_traceable


def set_aside_at(run: Run, site: str) -> str:
    """Return how many were set aside at a site, such as "12 patients (24 images)", or "" if none were."""
    if not (images := run.record.sites[site].set_aside):
        return ""
    if run.has_several_findings:
        return f"{counted(images, 'image')} (over all findings)"
    patients = run.parts[0].evaluation.sites[site].patients_set_aside
    return (
        f"{counted(patients, 'patient')} ({counted(images, 'image')})"
        if patients
        else counted(images, "image")
    )


def why_untested(run: Run, site: str) -> str:
    """Return the sentence for a site that has set everyone aside, or "" for any other."""
    told = run.record.sites[site]
    if not told.set_aside or any(fold.test for fold in run.splits(site)):
        return ""
    if told.unrecorded:
        return (
            f"Nobody was tested at {site}: a site of that name trained a model of this study, and no record "
            f"says on which patients. All {set_aside_at(run, site)} were set aside."
        )
    return (
        f"Nobody was tested at {site}: too few of its patients are new to the study's models. "
        f"All {set_aside_at(run, site)} were set aside."
    )


def about_given(run: Run, site: str, arm: str) -> str:
    """Return the sentence on whether a given model had seen this site's patients."""
    source = run.study.arms[arm].source
    assert source
    if count := set_aside_at(run, site):
        return f"It was tested only on patients that are new to it: {count} were set aside."
    if run.record.lineages and is_traceable(run.record.lineages[arm]):
        return f"It was trained at {listed(source.trained_at)}. No record shows that it saw a patient here."
    if source.trained_at:
        return f"Its file says that it was trained at {listed(source.trained_at)}, but not on which patients."
    return "Its file does not say where it was trained."


def set_aside_cautions(run: Run) -> Iterator[str]:
    """Yield what was set aside at each site, and for which models nobody could tell."""
    lineages = run.record.lineages
    if lineages is None:
        yield from _by_name_alone(run)
        return
    for site in run.study.all_sites:
        if untested := why_untested(run, site):
            yield untested
        elif count := set_aside_at(run, site):
            yield (
                f"Site {site} set aside {count}, since a model of this study had seen them, or a few others "
                "would have stood out. Every model was tested on the remaining patients only."
            )
    if run.private and lineages:
        yield (
            "Each site tested only patients that the starting model had not seen. Under differential privacy "
            "it does not say how many it set aside: where that was nearly all, its figures are noise."
        )
    for name in (name for name, lineage in lineages.items() if not is_traceable(lineage)):
        model = "The model that training started from" if name == INIT else f"The model {quoted(name)}"
        yield (
            f"{model} does not record where all its patients came from. If it had seen some of those tested "
            "here, the figures are no independent test."
        )


def _by_name_alone(run: Run) -> Iterator[str]:
    """Yield the cautions of a run whose release set nobody aside."""
    for name, arm in run.study.given_arms.items():
        if seen := [site for site in run.study.all_sites if arm.source and site in arm.source.trained_at]:
            yield (
                f"The model {quoted(name)} was trained at {listed(seen)}. The test patients there may "
                "have trained it, so those figures are no independent test."
            )
    if seen := [site for site in run.study.all_sites if site in run.record.init_trained_at]:
        yield (
            f"Training started from a model that had been trained at {listed(seen)}. This study's test "
            "patients there may have trained it, so those figures are no independent test."
        )
    elif run.record.init:
        yield (
            "Training started from another study's model. If that model had seen a site's images, the "
            "figures there are no independent test."
        )
