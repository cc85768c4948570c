"""The start of a run, and an arm's steps of the plan."""

from collections.abc import Collection

from ocufed.errors import OcufedError
from ocufed.server.enrolment import EnrolmentInquiry
from ocufed.server.exchange import Exchange
from ocufed.server.stages import run_stage
from ocufed.study.findings import labellers_of, unlearnable
from ocufed.study.plan import FINAL, FittedModel
from ocufed.version import __version__


def enrol(exchange: Exchange, connected: Collection[str]) -> None:
    """Have every site check and describe itself, and record the descriptions."""
    run, sites = exchange.run, exchange.run.study.all_sites
    if missing := [site for site in sites if site not in connected]:
        raise OcufedError(f"Site {', '.join(missing)} is not connected. Every site must be, at the start.")
    exchange.transport.gather(inquiry := EnrolmentInquiry(run))
    answers = inquiry.answers
    described = {site: answers[site].documents["description"] for site in sites}
    for site, description in described.items():
        if (theirs := description.machine.versions.get("ocufed")) != __version__:
            raise OcufedError(
                f"Site {site} runs Ocufed {theirs}, and the server {__version__}. Install the same."
            )
        if (before := run.record.sites.get(site, description).min_cell) != description.min_cell:
            raise OcufedError(
                f"The minimum cell size of site {site} was {before} when the run began, and is now "
                f"{description.min_cell}. Undo that to resume, or start afresh."
            )
    run.keys = {site: each.documents["key"] for site, each in answers.items() if "key" in each.documents}
    if lacking := unlearnable(run.study, labellers_of(run.study, described)):
        raise OcufedError(
            f"No training site labels {' or '.join(lacking)}: each lacks the column, or its policy does not "
            "list it under label_columns. Ask the sites, or remove it from task.findings."
        )
    run.record.sites = described
    run.save()
    if covers := run.covers:
        # Any site that lacks cover refuses now, before another has sent its sums and must remember them.
        exchange.ask("describe", run.config(covers=covers), run.study.sites)


def run_arm(exchange: Exchange, arm: str) -> None:
    """Run the steps that are this arm's and are not finished yet, fold after fold."""
    run, plan = exchange.run, exchange.run.plan
    while run.record.steps_done < len(plan.steps) and plan.arm_of(plan.steps[run.record.steps_done]) == arm:
        step = plan.steps[run.record.steps_done]
        if isinstance(step, FittedModel):
            _score(exchange, step)
        else:
            run_stage(exchange, step)
        run.finish_step()


def _score(exchange: Exchange, model: FittedModel) -> None:
    """Have the sites score a model. One that a site releases is kept, and a local one goes to the others."""
    run, study = exchange.run, exchange.run.study
    keys = [stage.key for stage in model.members]
    if model.kind == "global":
        sites = [site for site in study.all_sites if model.splits_at(study, site)]
        exchange.ask_or_go_on("score", run.config(), sites, {k: run.checkpoints.load_result(k) for k in keys})
        return

    exchange.ask_or_go_on("score", run.config(), study.sites)
    for holder in (site for site in study.sites if run.record.sites[site].releases_models):
        members = {}
        for member, key in enumerate(keys):
            for answer in exchange.ask_or_go_on("release", run.config(member=member), [holder]).values():
                members[key] = answer.tensors["local_model"]
                run.checkpoints.save_result(f"{key}.{holder}", members[key])
        # A final model has no test patient left at a training site.
        testers = study.external if model.fold == FINAL else study.all_sites
        others = [site for site in testers if site != holder]
        if model.kind == "local" and others and holder not in run.record.missing:
            exchange.ask_or_go_on("score", run.config(holder=holder), others, members)
