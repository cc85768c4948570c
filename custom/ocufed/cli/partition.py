"""`ocufed partition`."""

from pathlib import Path

import click


@click.command()
@click.argument("site", type=click.Path(path_type=Path))
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", required=True, help="A new folder for the sites."
)
@click.option("--by", metavar="COLUMN", help="Make a site for each value in this column of the manifest.")
@click.option("--sites", type=int, metavar="N", help="Deal the patients out to this many sites.")
@click.option(
    "--size-ratio",
    type=float,
    help="With --sites: the largest site's size over the smallest's.  [default: 1]",
)
@click.option(
    "--label-alpha",
    type=float,
    help="With --sites: skew the label mix by a Dirichlet draw; 0.1 is extreme, 10 mild.  [default: no skew]",
)
@click.option(
    "--seed", type=click.IntRange(0), help="With --sites: another number, another deal.  [default: 0]"
)
def partition(
    site: Path,
    out: Path,
    by: str | None,
    sites: int | None,
    size_ratio: float | None,
    label_alpha: float | None,
    seed: int | None,
) -> None:
    """Split a site into several, never dividing a patient."""
    from ocufed.cli.progress_bar import progress_bar
    from site_data_prep.partition import Shares, partition_site

    how: str | Shares
    if sites is not None and by is None:
        ratio = Shares.size_ratio if size_ratio is None else size_ratio
        how = Shares(sites, ratio, label_alpha, seed or Shares.seed)
    elif by is None or sites is not None:
        raise click.UsageError("Give one of --by COLUMN and --sites N.")
    elif (size_ratio, label_alpha, seed) != (None, None, None):
        raise click.UsageError("--size-ratio, --label-alpha and --seed go with --sites, not with --by.")
    else:
        how = by
    with progress_bar() as progress:
        result = partition_site(site, out, how, progress)
    for note in result.notes:
        click.echo(note, err=True)
    for name, rows in result.parts.items():
        labels = rows["label"].replace("", "unlabelled").value_counts().sort_index()
        mix = ", ".join(f"{label}: {count:,}" for label, count in labels.items())
        click.echo(
            f"{out / name}  photographs: {len(rows):,}  patients: {rows['patient'].nunique():,}  ({mix})"
        )
