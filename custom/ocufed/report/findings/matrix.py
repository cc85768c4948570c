"""One model's tables of findings by sites."""

from dataclasses import dataclass, replace
from functools import cached_property

from ocufed.evaluation.final import Shipped, SiteEstimate, how_estimated
from ocufed.evaluation.models import Model
from ocufed.report.recommendation import entry_of, unit_of
from ocufed.report.run import FinishedRun, RunOfFindings
from ocufed.report.table import Entry, Prominence, Row, Table, missing, plain
from ocufed.report.wording import DECISIONS, continued, finding_title, site_title
from ocufed.study.classes import referring

_SHARES = ("sensitivity", "specificity")
_OVERALL = "AUC overall"
_NO_THRESHOLD = "it has more than two classes and none stands for disease, so its answer is the most probable"


@dataclass(frozen=True)
class Matrix:
    """What is known of one model, for each finding."""

    run: RunOfFindings
    model: Model

    @cached_property
    def shipped(self) -> dict[str, Shipped]:
        """By finding, for those that the model has learned and some site labels."""
        return {
            part.study.task.name: part.shipped(self.model, self.model.owner or part.study.all_sites[0])
            for part in self.run.parts
            if self.model in part.models
        }

    @property
    def learned(self) -> list[str]:
        """Its findings. A local model lacks those that its site does not label."""
        return [name for name, part in self.run.findings.items() if self.model in part.models]

    @property
    def refers(self) -> list[str]:
        """Those of its findings that send a patient on."""
        return [name for name in referring(self.run.study.task) if name in self.learned]

    @cached_property
    def sites(self) -> list[str]:
        """The sites that stand in its tables: the external ones first."""
        study, rows = self.run.study, self._rows
        if not self.model.owner:
            return [*study.external, *study.sites]
        return [*(site for site in study.external if any(row.site == site for row in rows)), self.model.owner]

    @property
    def _rows(self) -> list[SiteEstimate]:
        return [row for shipped in self.shipped.values() for row in shipped.sites]

    @cached_property
    def _by_patient(self) -> bool:
        return any(
            unit_of(self.run.findings[name], row).is_patient
            for name, shipped in self.shipped.items()
            for row in shipped.sites
        )

    def at_home(self, name: str) -> SiteEstimate | None:
        """Return a finding's figures over the training sites that label it, or at the only one."""
        rows = self.shipped[name].sites if name in self.shipped else []
        return next((row for row in rows if not row.external), None)

    def tables(self, ending: str) -> list[Table]:
        """Return the table of AUCs, and that of the decisions. `ending` sets their names apart."""
        return [self._aucs(f"findings{ending}"), self._decisions(f"findings-at-threshold{ending}")]

    def _aucs(self, name: str) -> Table:
        task, rows = self.run.study.task, []
        columns = list(self._cells(next(iter(self.run.findings.values()))))
        for finding in sorted(task.findings, key=lambda each: each not in referring(task)):
            use = "Findings that refer" if finding in referring(task) else "Reported only"
            rows.append(
                Row(finding_title(finding), list(self._cells(self.run.findings[finding]).values()), use)
            )
        whose = ""
        if self._has_home:
            whose = "The overall AUC, the sensitivity and" if _OVERALL in columns else "The sensitivity and"
            whose += " the specificity are over the training hospitals that gave figures."
        title = "Each finding at each hospital"
        return Table(name, title, ("Use", "Finding"), columns, rows, self._legend(whose), "open")

    def _cells(self, part: FinishedRun) -> dict[str, Entry]:
        """Return a finding's row by column: the external sites, the training sites together, and each one."""
        study, home = self.run.study, self.at_home(part.study.task.name)
        external, training = (
            {
                f"AUC at {site_title(study, site)}": self._at(part, site, "auc")
                for site in self.sites
                if site in sites
            }
            for sites in (study.external, study.sites)
        )
        together = {
            DECISIONS[metric][0]: self._share(part, home, metric) for metric in _SHARES if self._has_home
        }
        if len(training) > 1:
            overall = self._entry(part, home, "auc") if home else Entry()
            at_home = {_OVERALL: overall} | together | training
        else:
            at_home = training | together
        return external | at_home | {"Threshold": self._threshold(part)}

    @property
    def _has_home(self) -> bool:
        return any(not row.external for row in self._rows)

    def _decisions(self, name: str) -> Table:
        rows = [
            Row(
                DECISIONS[metric][0],
                [self._at(part, site, metric) for site in self.sites],
                finding_title(finding),
            )
            for finding, part in self.run.findings.items()
            for metric in part.decisions
        ]
        title = "Each finding's sensitivity and specificity at each hospital"
        columns = [site_title(self.run.study, site) for site in self.sites]
        prominence: Prominence = "folded" if self._has_home else "by_length"
        return Table(name, title, ("Finding", "Figure"), columns, rows, self._legend(), prominence)

    def _at(self, part: FinishedRun, site: str, metric: str) -> Entry:
        name = part.study.task.name
        if name not in self.learned:
            return Entry("not learned", data={"note": "not learned"})
        if site not in part.study.all_sites:
            return Entry("not labelled", data={"note": "not labelled"})
        if row := next((row for row in self.shipped[name].sites if row.site == site), None):
            return self._entry(part, row, metric)
        why = "the site stopped answering" if site in part.record.missing else "nobody was tested there"
        return replace(missing(why), text="not tested")

    def _entry(self, part: FinishedRun, row: SiteEstimate, metric: str) -> Entry:
        entry = entry_of(part, self.model, row, metric, self._by_patient)
        if metric == "auc" and not part.classes.positive and entry.detail:
            notes = [entry.note, "the mean over the finding's classes, each against the rest"]
            return replace(entry, note="; ".join(filter(None, notes)))
        reason = entry.note.partition(":")[0]
        is_empty = (entry.data or {}).get("") is None
        return replace(entry, text=reason) if is_empty and reason in ("withheld", "undefined") else entry

    def _share(self, part: FinishedRun, row: SiteEstimate | None, metric: str) -> Entry:
        if not part.classes.positive:
            return missing(_NO_THRESHOLD)
        return self._entry(part, row, metric) if row else Entry()

    def _threshold(self, part: FinishedRun) -> Entry:
        if not part.classes.positive:
            return missing(_NO_THRESHOLD)
        if source := part.study.arms[self.model.arm].source:
            return plain(source.threshold, "{:.3g}".format)
        if not (shipped := self.shipped.get(part.study.task.name)) or not shipped.point:
            return Entry()
        entry = plain(shipped.point.threshold, "{:.3g}".format)
        return replace(entry, note="it only stands in for a usable one") if shipped.point.problem else entry

    def _legend(self, more: str = "") -> str:
        unit = "The figures count photographs."
        if self._by_patient:
            unit = "Unless marked, sensitivity and specificity count patients. The AUC counts photographs."
        noise = ", which allows for the privacy noise" if self.run.private else ""
        return " ".join(
            filter(None, [f"Under each figure stands its 95% interval{noise}.", unit, more, self.how])
        )

    @property
    def how(self) -> str:
        """The sentences on whether the figures are this very model's, or estimates."""
        ways = {row.external: how_estimated(self.run.study, row.how) for row in self._rows}
        if len(set(ways.values())) == 1:
            return next(iter(ways.values()))
        return " ".join(
            f"At {'an external' if external else 'a training'} hospital, {continued(text)}"
            for external, text in ways.items()
        )
