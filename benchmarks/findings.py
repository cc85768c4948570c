"""Measures the preset eye-screening: what several findings cost, and what a clinic gains by joining."""

import shutil
import sys
import tempfile
from pathlib import Path

import click
import pandas as pd
import yaml

from federation.measure import measure
from ocufed import read_results
from ocufed.cli import options
from ocufed.study.loading import read_study_file
from site_data_prep.partition import Shares, partition_site

features_option = click.option("--features", required=True, type=click.Path(path_type=Path))


def study_with(findings, **settings):
    document = read_study_file("eye-screening").document
    kept = {name: each for name, each in document["task"]["findings"].items() if name in findings}
    return document | {"task": document["task"] | {"findings": kept}} | settings


def timed_run(document, sites, folder, features, *more):
    """Return the run's out-of-fold AUCs, and what it took."""
    folder.mkdir(parents=True)
    (folder / "study.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    flags = [f"--site={name}={site.resolve()}" for name, site in sites.items()]
    command = [sys.executable, "-m", "ocufed", "simulate", "study.yaml", "--out=run", *flags, *more]
    usage = measure([*command, f"--features={features.resolve()}"], None, folder.resolve() / "log.txt")
    return read_results(folder / "run").query("metric == 'auc' and fold == 'all'"), usage


@click.group(help=__doc__)
def main():
    pass


@main.command()
@options.sites
@features_option
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the two runs.")
def cost(sites, features, out):
    """Run the preset, and then its retinopathy alone. The features should be cached already."""
    every = list(read_study_file("eye-screening").study.task.findings)
    many, all_took = timed_run(study_with(every), sites, out / "all", features)
    one, one_took = timed_run(study_with(["retinopathy"]), sites, out / "one", features)
    both = pd.concat([many, one.assign(finding="retinopathy, in its own study")]).query("arm != 'local'")
    click.echo(both.pivot_table("value", "finding", ["arm", "site"], sort=False).round(4).to_string())
    for name in ("seconds", "processor_seconds"):
        above, below = getattr(all_took, name), getattr(one_took, name)
        click.echo(f"{name}: {above:.0f} against {below:.0f}, {above / below:.2f} times")


@main.command()
@click.argument("site", type=click.Path(exists=True, path_type=Path))
@features_option
@click.option("--clinics", default=8)
def joining(site, features, clinics):
    """Deal SITE into clinics, and give each finding's mean AUC over them, alone and together.

    FEATURES/odir_more must hold the features of SITE. The clinics are too small to release a rare finding's
    AUC, so their minimum cell size is 1.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A site records its partitions, and these will be gone.
        whole = shutil.copytree(site, folder / "whole", ignore=shutil.ignore_patterns("uses", "previews"))
        parts = partition_site(whole, folder / "clinics", Shares(clinics)).parts
        for clinic in parts:
            (folder / clinic).symlink_to(features.resolve() / "odir_more")
        findings = [each for each in read_study_file("eye-screening").study.task.findings if each != "oedema"]
        arms = read_study_file("eye-screening").document["arms"]
        document = study_with(findings, sites=list(parts), arms={k: arms[k] for k in ("local", "federated")})
        sites = {clinic: folder / "clinics" / clinic for clinic in parts}
        aucs, _ = timed_run(document, sites, folder / "study", folder, "--min-cell=1")
    by_clinic = (
        aucs[aucs["site"].isin(parts)].pivot_table("value", ["finding", "site"], "arm", sort=False).dropna()
    )
    by_clinic["gain"] = by_clinic["federated"] - by_clinic["local"]
    by_finding = by_clinic.groupby("finding", sort=False)
    table = by_finding.mean().assign(
        clinics=by_finding.size(), gaining=by_finding["gain"].agg(lambda g: (g > 0).sum())
    )
    click.echo(table.round(3).to_string())


if __name__ == "__main__":
    main()
