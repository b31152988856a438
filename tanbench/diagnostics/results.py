"""The results of a diagnosis, and their serialization in the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tanbench.diagnostics.cell_selection import DiagnosisTarget
from tanbench.report.tables import Table
from tanbench.store.records import DiagnosisRecord, Finding, Measurement
from tanbench.utils.filesystem import verify_checksums, write_checksums

#: The maximum number of findings in a report's summary.
MAX_FINDINGS = 8
#: The name of the panel that has the causes and next steps.
CONCLUSION = "conclusion"
_PANELS_FILE_NAME = "panels.json"


class PanelUnavailableError(Exception):
    """A panel's requirements are not met. The message is shown in the report."""


@dataclass(frozen=True)
class Chart:
    """The metadata of a rendered figure."""

    #: The stem of the SVG and PDF file names.
    name: str
    caption: str
    inches: tuple[float, float]


@dataclass(frozen=True)
class Statement:
    """A cause or a next step."""

    headline: str
    detail: str
    #: The names of the panels that support it.
    evidence: list[str]
    uses_target_labels: bool
    #: TOML for the suite file.
    settings: str = ""
    #: A shell command, without `--workspace`.
    command: str = ""


@dataclass
class Panel:
    """The output of one analysis of a cell."""

    name: str
    section: str
    title: str
    uses_target_labels: bool = False
    #: Sentences that describe the measurement and its sample size.
    text: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    #: Why the panel, or a part of it, was skipped.
    reasons: list[str] = field(default_factory=list)
    #: An unexpected exception. A cached diagnosis that has one is recomputed.
    error: str | None = None
    measurements: list[Measurement] = field(default_factory=list)
    #: (priority, finding) pairs. Those with the highest priority form the report's summary.
    findings: list[tuple[int, Finding]] = field(default_factory=list)
    #: The names of its CSV files, by the title of the table that each one extends.
    csv_files: dict[str, str] = field(default_factory=dict)
    #: The unit of each feature in its tables, where the mapper declares one.
    units: dict[str, str] = field(default_factory=dict)
    #: Only the conclusion has causes and next steps.
    causes: list[Statement] = field(default_factory=list)
    next_steps: list[Statement] = field(default_factory=list)

    @property
    def has_content(self) -> bool:
        """Whether it has a table or a chart."""
        return bool(self.tables or self.charts)

    @property
    def file_names(self) -> list[str]:
        """The names of its files in the cache entry."""
        chart_files = (name for chart in self.charts for name in get_chart_file_names(chart))
        return [*chart_files, *self.csv_files.values()]


@dataclass
class Diagnosis:
    """The panels of one cell, or the reason why it has none."""

    target: DiagnosisTarget
    #: The cache entry, which contains the figures.
    cache_directory: Path
    panels: list[Panel] = field(default_factory=list)
    #: Why the cell could not be diagnosed.
    reason: str | None = None
    cached: bool = False

    @property
    def problems(self) -> list[str]:
        """The reason why there are no panels, or one message per failed panel."""
        failed = [f"the panel {panel.name} failed: {panel.error}" for panel in self.panels if panel.error]
        return [self.reason] if self.reason else failed


def select_top_findings(panels: list[Panel]) -> list[tuple[Panel, Finding]]:
    """Return the findings of `panels` with the highest priority, in descending order, with their panels."""
    items = [(priority, panel, finding) for panel in panels for priority, finding in panel.findings]
    items.sort(key=lambda item: -item[0])
    return [(panel, finding) for _, panel, finding in items[:MAX_FINDINGS]]


def create_record(cell: str, panels: list[Panel]) -> DiagnosisRecord:
    """Return the database record of the `panels` of the cell whose key is `cell`."""
    measurements = [measurement for panel in panels for measurement in panel.measurements]
    findings = [
        Finding(finding=f"{prefix}: {statement.headline}", uses_target_labels=statement.uses_target_labels)
        for panel in panels
        for prefix, statements in (("Cause", panel.causes), ("Next step", panel.next_steps))
        for statement in statements
    ]
    findings += [finding for _, finding in select_top_findings(panels)]
    return DiagnosisRecord(key=cell, measurements=measurements, findings=findings)


def save_panels(directory: Path, panels: list[Panel]) -> None:
    """Write `panels` to the cache entry `directory`, which already has their charts."""
    (directory / _PANELS_FILE_NAME).write_bytes(TypeAdapter(list[Panel]).dump_json(panels))
    write_checksums(directory)


def load_panels(directory: Path) -> list[Panel] | None:
    """Read the panels of the cache entry `directory`. Return None if it is missing or damaged."""
    if not verify_checksums(directory):
        return None
    return TypeAdapter(list[Panel]).validate_json((directory / _PANELS_FILE_NAME).read_bytes())


def get_chart_file_names(chart: Chart) -> tuple[str, str]:
    """Return the SVG and PDF file names of `chart`."""
    return f"{chart.name}.svg", f"{chart.name}.pdf"


def format_budget(row: Mapping[str, Any]) -> str:
    """Format the label budget of the cell `row`, which must have one."""
    if row["budget_unit"] == "share":
        return f"{100 * row['budget']:g}%"
    return f"{row['budget']:.0f} {row['budget_unit'].replace('_', ' ')}"


def format_names(names: Sequence[str], max_count: int = 3) -> str:
    """Join the first `max_count` of `names`, and count the others."""
    return ", ".join(names[:max_count]) + f" and {len(names) - max_count} more" * (len(names) > max_count)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage. Only exactly 0 gives 0%, and only exactly 1 gives 100%."""
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "under 0.1%" if fraction < 0.5 else "over 99.9%"
    return f"{fraction:.1%}".replace(".0%", "%")
