"""The flow of images: from the files that each site offered to the splits."""

from collections import Counter
from collections.abc import Callable, Iterator

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ocufed.report.figure import Figure, Strip, new_axes, to_panel
from ocufed.report.run import FinishedRun
from ocufed.report.section import Section
from ocufed.report.styles import MUTED, RULE
from ocufed.report.table import Entry, Row, Table, whole
from ocufed.report.wording import capital, counted, site_title
from ocufed.study.records import SiteDescription

_SPLITS = ("train", "validation", "test")
_LINE, _GAP, _WIDTH = 11, 12, 240


def section(run: FinishedRun) -> Section:
    study = run.study
    sites = [site_title(study, site) for site in study.all_sites]
    legend = "Unlabelled images can serve pretraining. " * any(arm.pretrain for arm in study.arms.values())
    if study.evaluation.folds > 1:
        legend += "The splits give the smallest and the largest over the folds."
    title = "Images and exclusions at each site"
    table = Table("flow", title, ("Stage", "Images"), sites, list(_rows(run)), legend.strip(), "open")
    groups = {"Training sites": study.sites, "External sites": study.external}
    panels = [
        to_panel(_diagram(run, name, of), f"Flow of images: {name}") for name, of in groups.items() if of
    ]
    return Section("flow", "Flow of images", [Figure("flow", "Flow of images", [Strip(panels)]), table])


def _offered(site: SiteDescription) -> int:
    return site.kept + sum(site.excluded.values())


def _analysed(site: SiteDescription) -> int:
    return site.kept - site.unlabelled - site.outside_scheme


def _losses(site: SiteDescription) -> Counter[str]:
    unused = {"no label": site.unlabelled, "outside the label scheme": site.outside_scheme}
    return Counter(site.excluded) + Counter(unused)


def _span(sizes: list[int]) -> str:
    return f"{min(sizes):,}" + (f"\N{EN DASH}{max(sizes):,}" if max(sizes) > min(sizes) else "")


def _rows(run: FinishedRun) -> Iterator[Row]:
    sites = [run.record.sites[site] for site in run.study.all_sites]

    def each(count: Callable[[SiteDescription], int]) -> list[Entry]:
        return [whole(count(site)) for site in sites]

    yield Row("Files and sheet rows", each(_offered), strong=True)
    for reason, _ in sum(map(_losses, sites), Counter[str]()).most_common():
        yield Row(reason, [whole(_losses(site)[reason]) for site in sites], "Excluded")
    yield Row("Labelled images analysed", each(_analysed), strong=True)
    for split in _SPLITS:
        sizes = [[getattr(fold, split) for fold in site.folds] for site in sites]
        entries = [
            Entry(_span(of), data={"": min(of)} | ({"most": max(of)} if len(of) > 1 else {})) for of in sizes
        ]
        yield Row(split, entries, "Split")


def _diagram(run: FinishedRun, title: str, names: tuple[str, ...]) -> Axes:
    sites = [run.record.sites[name] for name in names]
    losses = sum(map(_losses, sites), Counter[str]())
    excluded = [f"Excluded: {losses.total():,}", *(f"{why}: {n:,}" for why, n in losses.most_common())]
    splits = {
        split: [sum(getattr(site.folds[k], split) for site in sites) for k in range(len(sites[0].folds))]
        for split in _SPLITS
    }
    splits = {split: sizes for split, sizes in splits.items() if any(sizes)}
    height = _LINE * (len(excluded) + 4) + 4 * 8 + 3 * _GAP + 4
    axes = new_axes(f"{title} ({len(sites)})", (_WIDTH, height), left=4, bottom=2)
    axes.set(xlim=(-1, _WIDTH + 1), ylim=(height, -1))
    axes.set_axis_off()

    def box(x: float, y: float, width: float, lines: list[str]) -> float:
        tall = _LINE * len(lines) + 8
        axes.add_patch(Rectangle((x, y), width, tall, facecolor="#f5f7f9", edgecolor=RULE, linewidth=0.7))
        for row, line in enumerate(lines):
            axes.text(x + 6, y + 12.5 + _LINE * row, line, **({"color": MUTED} if row else {}))  # type: ignore[arg-type]
        return y + tall

    def arrow(x: tuple[float, float], y: tuple[float, float]) -> None:
        axes.plot(x, y, color=RULE, linewidth=0.8, marker="v" if x[0] == x[1] else ">", markevery=[1], ms=3)

    top = box(0, 0, _WIDTH, [f"Files and sheet rows: {sum(map(_offered, sites)):,}"])
    y = box(50, top + _GAP, _WIDTH - 50, excluded) + _GAP
    arrow((24, 24), (top, y - 2))
    arrow((24, 48), (top + _GAP + 10, top + _GAP + 10))
    y = box(0, y, _WIDTH, [f"Analysed: {counted(sum(map(_analysed, sites)), 'labelled image')}"])
    width = (_WIDTH + 6) / max(len(splits), 1)
    for column, (split, sizes) in enumerate(splits.items()):
        arrow((column * width + 24, column * width + 24), (y, y + _GAP - 2))
        box(column * width, y + _GAP, width - 6, [capital(split), _span(sizes)])
    return axes
