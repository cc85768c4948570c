"""Who is in the study: each site's patients and images, and their flow from files to splits."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ocufed.evaluation.columns import SEVERITY, cohort_columns, value_order
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.messages import Cell, Cohort, Size
from ocufed.report.figure import Figure, Panel, Strip
from ocufed.report.run import FinishedRun, Run
from ocufed.report.sections import Block, Section
from ocufed.report.styles import MUTED, RULE
from ocufed.report.table import Entry, Row, Table, missing, whole
from ocufed.report.wording import (
    NOTES,
    capital,
    cell_title,
    class_titles,
    column_title,
    counted,
    has_grades,
    listed,
    outcome_titles,
    site_title,
)
from ocufed.study.records import SiteDescription

_WITHHELD = missing(NOTES[Note.SMALL_GROUP])
_UNDIVIDED = missing("withheld: dividing this site's patients in this way would leave too small a group")
_ANY_FINDING = (
    "Here an image is labelled if it has a label of any finding. Each finding's own numbers may be smaller, "
    "and stand in its cohort."
)
_SPLITS = ("train", "validation", "test")
_LINE, _GAP, _WIDTH = 11, 12, 240


def cohort_section(run: FinishedRun) -> Section:
    """Return the tables that describe each site's patients."""
    cohorts = {site: run.evaluation.sites[site].cohort for site in run.record.remaining(run.study.all_sites)}
    sites = [site_title(run.study, site) for site in cohorts]
    found = list(cohorts.values())
    rows = [
        Row("Patients", [_patients(c.size) if c else _WITHHELD for c in found], strong=True),
        Row("Images", [whole(c.size.images) if c else _WITHHELD for c in found], strong=True),
        *_class_rows(run, found),
        *_column_rows(run, found, lambda cell, cohort: _share(cell.size, cohort.size)),
    ]
    legend = (
        "Labelled images, with their share of all at the site. Values that fall under a site's minimum "
        "cell size are merged with others. A blank means that the site has no such row."
    )
    tables = [Table("cohort", "The cohort at each site", ("Column", "Group"), sites, rows, legend, "open")]
    if any(cohort.cells for cohort in found if cohort):
        tables.append(_by_outcome(run, sites, found))
    if run.has_several_findings:
        tables.append(_cases(run))
    return Section("cohort", "Cohort", tables)


def _patients(size: Size) -> Entry:
    return missing(NOTES[Note.FEW_WITH_SEVERAL]) if size.patients is None else whole(size.patients)


def _share(part: Size, of: Size) -> Entry:
    data = {"": part.images} | ({} if part.patients is None else {"patients": part.patients})
    return Entry(f"{part.images:,} ({part.images / of.images:.0%})" if of.images else "0", data=data)


def _class_rows(run: FinishedRun, cohorts: list[Cohort | None]) -> Iterator[Row]:
    sizes = [{tuple(cell.classes): cell.size for cell in c.classes} if c else {} for c in cohorts]
    for classes in sorted({classes for of_site in sizes for classes in of_site}):
        entries = [
            _share(of_site[classes], cohort.size) if cohort and classes in of_site else Entry()
            for cohort, of_site in zip(cohorts, sizes, strict=True)
        ]
        yield Row(listed((class_titles(run.study)[k] for k in classes), "or"), entries, "Class")


def _column_rows(
    run: FinishedRun, cohorts: list[Cohort | None], entry: Callable[[Cell, Cohort], Entry]
) -> Iterator[Row]:
    for column in cohort_columns(run.study):
        cells = [[cell for cell in c.cells if cell.column == column] if c else [] for c in cohorts]
        # Where every class is one label, the labels would repeat the classes.
        if column == SEVERITY and len(run.classes.names) == sum(
            k is not None for k in run.classes.of_label.values()
        ):
            continue
        # One row that merges all of a site's values would say nothing.
        undivided = [len(each) == 1 and (len(each[0].values) > 1 or each[0].unnamed) for each in cells]
        cells = [[] if merged else each for merged, each in zip(undivided, cells, strict=True)]
        ordered = sorted(
            (cell for of_site in cells for cell in of_site),
            key=lambda cell: (not cell.values, [value_order(value) for value in cell.values], cell.unnamed),
        )
        # Sites spell a value differently, such as "male" and "Male".
        titles = {cell_title(run.study, cell).casefold(): cell_title(run.study, cell) for cell in ordered}
        by_title = [{cell_title(run.study, cell).casefold(): cell for cell in each} for each in cells]
        for key, title in titles.items():
            entries = [
                entry(of_site[key], cohort) if cohort and key in of_site else Entry()
                for cohort, of_site in zip(cohorts, by_title, strict=True)
            ]
            yield Row(title, entries, column_title(run.study, column))
        if any(undivided):
            entries = [_UNDIVIDED if merged else Entry() for merged in undivided]
            yield Row("not broken down", entries, column_title(run.study, column))


def _by_outcome(run: FinishedRun, sites: list[str], cohorts: list[Cohort | None]) -> Table:
    outcomes = outcome_titles(run.study)

    def entry(cell: Cell, cohort: Cohort) -> Entry:
        if cell.by_outcome is None:
            return missing(NOTES[Note.SMALL_CLASS])
        counts = [size.images for size in cell.by_outcome]
        return Entry(" / ".join(f"{n:,}" for n in counts), data=dict(zip(outcomes, counts, strict=True)))

    severity = column_title(run.study, SEVERITY)
    rows = [row for row in _column_rows(run, cohorts, entry) if row.group != severity]
    legend = f"In the order {' / '.join(outcomes)}."
    return Table("cohort-by-class", "Images by class", ("Column", "Group"), sites, rows, legend, "folded")


def flow_section(run: Run) -> Section:
    """Return the diagram and the tables that follow the images from the files to the splits."""
    study = run.study
    sites = [site_title(study, site) for site in study.all_sites]
    legend = ""
    if any(arm.pretrain for arm in study.arms.values()):
        legend += "Unlabelled images can be used for pretraining. "
    if study.evaluation.folds > 1:
        legend += "For each split, the range is from the smallest fold to the largest. "
    legend += (
        "An image is ungradable if it was marked so, or left out for poor quality. The share is out of the "
        "ungradable and the labelled images together. No other figure includes the ungradable ones."
    )
    title = "Images and exclusions at each site"
    table = Table("flow", title, ("Stage", "Images"), sites, list(_flow_rows(run)), legend.strip(), "open")
    groups = {"Training sites": study.sites, "External sites": study.external}
    panels = [_diagram(run, name, of) for name, of in groups.items() if of]
    shared = _ANY_FINDING if run.has_several_findings else ""
    blocks: list[Block] = [
        Figure("flow", "Flow of images", [Strip(panels)], shared),
        replace(table, legend=f"{shared} {table.legend}".strip()),
    ]
    return Section("flow", "Flow of images", blocks if shared else [*blocks, _cases(run.parts[0])])


def _cases(run: FinishedRun) -> Table:
    """Return the table of images in each split, in all and by outcome."""

    def entry(sizes: list[Size]) -> Entry:
        images = [size.images for size in sizes]
        return Entry(
            _span(images), data={"": min(images)} | ({"most": max(images)} if len(sizes) > 1 else {})
        )

    outcomes, rows = outcome_titles(run.study), []
    for site in run.study.sites:
        folds = run.evaluation.sites[site].splits
        for cells in zip(*folds, strict=True):
            told = [cell.by_outcome for cell in cells if cell.by_outcome]
            entries = [entry(list(sizes)) for sizes in zip(*told, strict=True)]
            entries = entries or [missing(NOTES[Note.SMALL_CLASS])] * len(outcomes)
            rows.append(Row(listed(cells[0].values), [entry([cell.size for cell in cells]), *entries], site))
        if not folds and any(each.splits for each in run.evaluation.sites.values()):
            rows.append(Row("each split", [_WITHHELD] * (1 + len(outcomes)), site))
    legend = "Training and validation are merged under cross-validation, and where either is a small group."
    if run.study.evaluation.folds > 1:
        legend += " A range is from the smallest fold to the largest."
    columns = ["Images", *map(capital, outcomes)] if has_grades(run.study) else ["Images", *outcomes]
    return Table("splits", "Images in each split, by class", ("Site", "Split"), columns, rows, legend)


def _offered(site: SiteDescription) -> int:
    """Return the number of files and sheet rows that the site began with."""
    return site.kept + sum(site.excluded.values())


def analysed_at(site: SiteDescription) -> int:
    """Return the number of the site's labelled images that the study used."""
    return site.kept - site.unlabelled - site.outside_scheme - site.held_back


def _losses(site: SiteDescription) -> Counter[str]:
    """Return the number of images that were not analysed, by the reason."""
    unused = {
        "no label": site.unlabelled,
        "outside the label scheme": site.outside_scheme,
        "held back to hide a few patients": site.held_back,
    }
    return Counter(site.excluded) + Counter(unused)


def _span(sizes: list[int]) -> str:
    return f"{min(sizes):,}" + (f"\N{EN DASH}{max(sizes):,}" if max(sizes) > min(sizes) else "")


def _flow_rows(run: Run) -> Iterator[Row]:
    sites = [run.record.sites[site] for site in run.study.all_sites]

    def each(count: Callable[[SiteDescription], int]) -> list[Entry]:
        return [whole(count(site)) for site in sites]

    yield Row("Files and sheet rows", each(_offered), strong=True)
    for reason, _ in sum(map(_losses, sites), Counter[str]()).most_common():
        yield Row(reason, [whole(_losses(site)[reason]) for site in sites], "Excluded")
    yield Row("Labelled images analysed", each(analysed_at), strong=True)
    for split in _SPLITS if run.study.sites else ():
        sizes = [[getattr(fold, split) for fold in run.splits(site)] for site in run.study.all_sites]
        entries = [
            Entry(_span(of), data={"": min(of)} | ({"most": max(of)} if len(of) > 1 else {})) for of in sizes
        ]
        yield Row(split, entries, "Split")
    if any(site.set_aside for site in sites):
        yield Row(
            "set aside from testing, as a model had seen them", each(lambda site: site.set_aside), "Split"
        )
    shares = [
        Entry(
            f"{count / of:.1%}" if of else "", f"{count:,} of {of:,}", data={"": count / of if of else None}
        )
        for count, of in map(run.ungradable, run.study.all_sites)
    ]
    yield Row("Share ungradable", shares, strong=True)


def _diagram(run: Run, title: str, names: tuple[str, ...]) -> Panel:
    sites = [run.record.sites[name] for name in names]
    losses = sum(map(_losses, sites), Counter[str]())
    excluded = [f"Excluded: {losses.total():,}", *(f"{why}: {n:,}" for why, n in losses.most_common())]
    splits = {
        split: [
            sum(getattr(site.folds[k], split) for site in sites) for k in range(run.study.evaluation.folds)
        ]
        for split in _SPLITS
    }
    splits["set aside"] = [sum(site.set_aside for site in sites)]
    splits = {split: sizes for split, sizes in splits.items() if any(sizes)}
    height = _LINE * (len(excluded) + 4) + 4 * 8 + 3 * _GAP + 4
    offered, analysed = sum(map(_offered, sites)), sum(map(analysed_at, sites))
    draw = partial(_draw_flow, offered, excluded, analysed, splits, height)
    return Panel(f"{title} ({len(sites)})", f"Flow of images: {title}", draw, size=(_WIDTH, height))


def _draw_flow(
    offered: int, excluded: list[str], analysed: int, splits: dict[str, list[int]], height: float, axes: Axes
) -> None:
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

    top = box(0, 0, _WIDTH, [f"Files and sheet rows: {offered:,}"])
    y = box(50, top + _GAP, _WIDTH - 50, excluded) + _GAP
    arrow((24, 24), (top, y - 2))
    arrow((24, 48), (top + _GAP + 10, top + _GAP + 10))
    y = box(0, y, _WIDTH, [f"Analysed: {counted(analysed, 'labelled image')}"])
    width = (_WIDTH + 6) / max(len(splits), 1)
    for column, (split, sizes) in enumerate(splits.items()):
        arrow((column * width + 24, column * width + 24), (y, y + _GAP - 2))
        box(column * width, y + _GAP, width - 6, [capital(split), _span(sizes)])
