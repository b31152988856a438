"""The HTML report: an index of conclusions, and one page per diagnosis."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import groupby
from pathlib import Path

from tanbench.diagnostics.results import (
    CONCLUSION,
    Chart,
    Diagnosis,
    Panel,
    format_budget,
    get_chart_file_names,
    select_top_findings,
)
from tanbench.report.display_names import create_display_names
from tanbench.report.html import HtmlReport, ImageFile, make_file_stem
from tanbench.store.records import Finding


@dataclass(frozen=True)
class ReportEntry:
    """A diagnosis with its display attributes. Indexing it returns a column of the cell's row."""

    diagnosis: Diagnosis

    def __getitem__(self, column: str) -> object:
        return self.diagnosis.target.cell.row[column]

    @property
    def dataset_pair(self) -> str:
        """The source and target names."""
        is_single_dataset = self["source"] in (None, self["target"])
        return f"{self['target']}" if is_single_dataset else f"{self['source']} → {self['target']}"

    @property
    def setting(self) -> str:
        """The scenario, fold, budget, split and seed."""
        row = self.diagnosis.target.cell.row
        parts = (
            row["scenario"],
            row["fold"] and f"fold {row['fold']}",
            None if row["budget"] is None else f"budget {format_budget(row)}",
            row["split"] != "row" and f"split by {row['split']}",
            f"seed {row['seed']}",
        )
        return ", ".join(filter(None, parts))

    @property
    def title(self) -> str:
        """A one-line description of the cell."""
        badges = "".join(f" [{badge}]" for badge in self.badges)
        return f"{self['method']} on {self.dataset_pair} ({self.setting}){badges}"

    @property
    def badges(self) -> list[str]:
        """The caveats that apply to the cell."""
        row = self.diagnosis.target.cell.row
        conditions = {
            "SYNTHETIC": row["synthetic"],
            "target assumed benign": row["assume_benign"],
            "the model learned from target labels": row["track"] == "labelled-target",
        }
        return [*(badge for badge, applies in conditions.items() if applies), *row["caveats"]]

    @property
    def directory_name(self) -> str:
        """The name of the report subdirectory."""
        return make_file_stem(self.dataset_pair, str(self["method"]), str(self["cell"]))

    @property
    def findings(self) -> list[Finding]:
        """The findings with the highest priority."""
        return [finding for _, finding in self.linked_findings]

    @property
    def linked_findings(self) -> list[tuple[Panel, Finding]]:
        """The findings with the highest priority, each with its panel."""
        return select_top_findings(self.diagnosis.panels)

    @property
    def panels(self) -> dict[str, Panel]:
        """The panels by name."""
        return {panel.name: panel for panel in self.diagnosis.panels}

    @property
    def conclusion(self) -> Panel:
        """The panel with the causes and next steps."""
        return self.panels[CONCLUSION]

    def add_workspace_option(self, command: str) -> str:
        """Return `command` with the cell's workspace, relative to the working directory if inside it."""
        root = self.diagnosis.target.cell.workspace.root
        path = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
        return f"{command} --workspace {shlex.quote(str(path))}"

    @property
    def sections(self) -> list[tuple[str, list[Panel]]]:
        """The panels, grouped by section title."""
        return [
            (name, list(panels))
            for name, panels in groupby(self.diagnosis.panels, lambda panel: panel.section)
            if name
        ]

    def get_image(self, chart: Chart) -> ImageFile:
        """Return the path and pixel size of the SVG file of `chart`."""
        return ImageFile.from_inches(f"{self.directory_name}/{get_chart_file_names(chart)[0]}", *chart.inches)

    @staticmethod
    def get_pdf_name(chart: Chart) -> str:
        """Return the name of the PDF file of `chart`."""
        return get_chart_file_names(chart)[1]


def write_report(entries: Sequence[ReportEntry], output_directory: Path) -> Path:
    """Write the report on `entries` to `output_directory`, and return the path of its index page."""
    pages = HtmlReport("tanbench.diagnostics")
    pages.files["assets/diagnosis.css"] = (resources.files(__package__) / "static/diagnosis.css").read_bytes()
    entries_by_cell = {entry["cell"]: entry for entry in entries if entry.diagnosis.panels}
    targets = [entry.diagnosis.target for entry in entries]
    names = create_display_names(
        {cell.row["method"] for target in targets for cell in (target.cell, target.control) if cell}
    )
    for entry in entries_by_cell.values():
        control = entry.diagnosis.target.control
        pages.add_page(
            f"{entry.directory_name}/index.html",
            "diagnosis.html",
            title=f"{names[str(entry['method'])]} on {entry.dataset_pair}",
            entry=entry,
            control=control and names[control.row["method"]],
            control_entry=control and entries_by_cell.get(control.row["cell"]),
        )
        for name in (name for panel in entry.diagnosis.panels for name in panel.file_names):
            pages.files[f"{entry.directory_name}/{name}"] = (
                entry.diagnosis.cache_directory / name
            ).read_bytes()
    pairs = groupby(entries, lambda entry: (entry["suite"], entry["study"], entry.dataset_pair))
    pages.add_page(
        "index.html",
        "diagnoses.html",
        title="Diagnoses",
        names=names,
        pairs=[(*key, list(pair_entries)) for key, pair_entries in pairs],
    )
    pages.write(output_directory, "diagnosis")
    return output_directory / "index.html"
