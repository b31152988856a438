"""Content of a study's page, and of its card on the front page."""

from dataclasses import dataclass, field
from functools import cached_property

from tanbench.report.cost_table import build_cost_table
from tanbench.report.dataset_tables import build_dataset_table
from tanbench.report.figures import make_chart_stem
from tanbench.report.figures.chart import Chart
from tanbench.report.html import ImageFile
from tanbench.report.site import catalogue, limits
from tanbench.report.site.findings import FINDERS, Finding
from tanbench.report.site.group_page import GroupPage
from tanbench.report.studies import ScoreChange, Study
from tanbench.report.summary_tables import build_summary_tables
from tanbench.report.tables import Table
from tanbench.report.task_kinds import has_capture_folds, is_plain_transfer


def _is_contained(chart: Chart, other: Chart) -> bool:
    """Return whether the fold chart `other` shows the results of the fold chart `chart`, and more."""
    if chart.group is None or chart.names[0] != other.names[0]:
        return False
    if other.group is None:
        return chart.group.key.fold_kind == "period"
    return chart.group.tasks == other.group.tasks and set(chart.group.methods) < set(other.group.methods)


@dataclass
class StudyPage:
    """The overview page of one study."""

    study: Study
    #: True if its findings and its main board's figures are drawn, whatever the limit on figures.
    is_featured: bool
    #: By file stem.
    images: dict[str, tuple[Chart, ImageFile]] = field(default_factory=dict)

    @cached_property
    def group_pages(self) -> list[GroupPage]:
        """The page of each ranking group, the main one first."""
        return [GroupPage(self.study, group) for group in self.study.groups_by_relevance]

    @cached_property
    def findings(self) -> list[Finding | None]:
        """The result of each of `FINDERS`."""
        return [find(self.study) if self.is_featured else None for find in FINDERS]

    def get_image(self, chart: Chart) -> ImageFile:
        """Return the file of `chart`, which must have been drawn."""
        return self.images[make_chart_stem(self.study, chart)][1]

    def list_overview_images(self) -> list[tuple[Chart, ImageFile]]:
        """Return the figures that summarize the study, except those that its findings show."""
        shown = {make_chart_stem(self.study, finding.chart) for finding in self.findings if finding}
        fold_charts = [chart for chart, _ in self.images.values() if chart.kind in ("folds", "periods")]
        return [
            (chart, image)
            for stem, (chart, image) in self.images.items()
            if stem not in shown
            and not (chart.kind == "folds" and any(_is_contained(chart, other) for other in fold_charts))
            and (
                chart.group is None
                or chart.kind in ("heat map", "folds")
                or (chart.group is self.group_pages[0].group and chart.kind != "ranks")
            )
        ]

    def get_score_changes(self) -> list[tuple[GroupPage, list[ScoreChange]]]:
        """Return the score changes across networks if the study has any, else across captures."""
        for predicate in (is_plain_transfer, has_capture_folds):
            changes_by_page = [
                (page, changes)
                for page in self.group_pages
                if page.leader and predicate(page.group.key) and page.group.key.track == "source-only"
                if (changes := self.study.compute_score_changes(page.group))
            ]
            if changes_by_page:
                return changes_by_page
        return []

    def build_summary_tables(self) -> list[Table]:
        """Return the tables that combine several of the study's ranking groups."""
        study = self.study
        return build_summary_tables(study.groups, study.metrics[0], study.selection.includes_method)

    def build_cost_table(self) -> Table | None:
        """Return the scoring times and model sizes on the main board, if they were recorded."""
        return build_cost_table(self.study, self.group_pages[0].group, limits.MAX_ROWS)

    def build_dataset_table(self) -> Table:
        """Return the table of the study's datasets."""
        return build_dataset_table(
            "", [self.study.snapshot.datasets[key] for key in catalogue.get_dataset_keys(self.study)]
        )
