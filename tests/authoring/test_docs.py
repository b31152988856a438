import dataclasses
import pkgutil
import re
import runpy
import shlex
from annotationlib import Format, get_annotations
from importlib import import_module
from pathlib import Path

import pytest

import tanbench
from tanbench.authoring.check_request import CheckRequest
from tanbench.registry import KINDS, Registry, create_plugin_config
from tanbench.report.formats import render_leaderboard
from tanbench.report.selection import Selection

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
GUIDES = {"current": DOCS_DIRECTORY / "plugins.md", "released": Path(__file__).with_name("released_guide.md")}
REFERENCE = (DOCS_DIRECTORY / "plugin-api.md").read_text()


def extract_code_blocks(guide):
    return re.findall(r"^```(\w+)\n(.*?)^```", GUIDES[guide].read_text(), re.S | re.M)


def write_example_files(guide, directory):
    """Write each code block of `guide` to the file that its first line names."""
    directory.mkdir(exist_ok=True)
    for language, text in extract_code_blocks(guide):
        if language != "sh":
            (directory / ("campus.csv" if language == "csv" else text.split()[1])).write_text(text)
    return directory


def test_guide_examples_pass_checks(tmp_path, assert_checks_pass):
    requests, kinds_by_guide = {}, {}
    for guide in GUIDES:
        directory = write_example_files(guide, tmp_path / guide)
        for file in set(directory.glob("*.py")) - {*directory.glob("test_*.py"), directory / "notebook.py"}:
            registry = Registry([file])
            [spec] = [
                plugin.spec
                for kind in KINDS
                for plugin in registry.list_plugins(kind)
                if plugin.package == file.name
            ]
            kinds_by_guide.setdefault(guide, set()).add(spec.kind)
            path = directory / "campus.csv" if spec.kind == "dataset" else None
            # Keyed by source code, so that an example in both guides is checked once.
            requests[file.read_text()] = CheckRequest(spec.name, spec.kind, [file], path=path)
    assert kinds_by_guide["current"] == set(KINDS)
    assert kinds_by_guide["released"] == {"dataset", "mapper", "classifier", "adapter", "selector"}
    assert_checks_pass(list(requests.values()))


@pytest.mark.parametrize("guide", GUIDES)
def test_guide_suite_ranks_examples(guide, tmp_path, cli):
    write_example_files(guide, tmp_path)
    command = [text for language, text in extract_code_blocks(guide) if language == "sh"][-1]
    arguments = shlex.split(command.replace("\\\n", ""))[1:]
    cli(*arguments, "--seeds", 1, "--jobs", 1, cwd=tmp_path)
    tables = render_leaderboard(tanbench.open(tmp_path / "results").read_snapshot(), Selection(), "markdown")
    assert "hist-boosting/recentre" in tables and "gated/confident/same-rate" in tables
    assert tanbench.open(tmp_path / "results").sql("SELECT roc_auc FROM results").roc_auc.min() > 0.8
    if guide == "current":
        assert "Worst recall" in tables and "mine: forward" in tables and "/near-alerts" in tables


def test_notebook_example_stores_its_metric(tmp_path, monkeypatch):
    monkeypatch.chdir(write_example_files("current", tmp_path))
    [cell] = runpy.run_path("notebook.py", run_name="__main__")["results"].itertuples()
    values = tanbench.open().sql("SELECT value FROM metrics WHERE metric = 'false-alerts'").value
    assert values.tolist() == [pytest.approx(cell.fpr * (1 - cell.prevalence))]


@pytest.mark.parametrize(
    ("file_name", "appended_text", "changes_key"),
    [
        ("known_ports.py", "# A comment.\n", False),
        ("known_ports.py", "LIMIT = 1\n", True),
        ("ports.txt", "8080 8443 25 110\n", True),
    ],
)
def test_cache_key_follows_code_and_data_files(tmp_path, file_name, appended_text, changes_key):
    plugin_file = write_example_files("current", tmp_path) / "known_ports.py"

    def compute_key():
        return create_plugin_config(Registry([plugin_file]).get("mapper", "known-ports"), {}).key

    initial_key = compute_key()
    with (tmp_path / file_name).open("a") as file:
        file.write(appended_text)
    assert (compute_key() != initial_key) == changes_key


@pytest.mark.parametrize("guide", GUIDES)
def test_guide_pytest_example_passes(guide, tmp_path, monkeypatch):
    monkeypatch.chdir(write_example_files(guide, tmp_path))
    [run_test] = [
        value for name, value in runpy.run_path("test_boosting.py").items() if name.startswith("test_")
    ]
    run_test()


def test_released_names_still_exist():
    missing_names = []
    for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()[1:]:
        name, *attributes = line.split()
        value = pkgutil.resolve_name(name)
        # A dataclass field without a default is only an annotation.
        annotations = [get_annotations(base, format=Format.STRING) for base in getattr(value, "__mro__", ())]
        missing_names += [f"{name}.{key}" for key in set(attributes).difference(dir(value), *annotations)]
    assert not missing_names


def extract_code_identifiers(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", text))))


def split_passages(section):
    """Yield each paragraph, table row, and table column whose header names a class.

    If a table's header names no class, its first column is joined to the preceding paragraph.
    """
    paragraph = ""
    for block in section.split("\n\n"):
        if block.startswith("|"):
            rows = block.splitlines()
            columns = list(zip(*(row.split("|")[1:] for row in rows), strict=False))
            yield from rows
            yield from (header + " ".join(cells) for header, *cells in columns if "`" in header)
            if "`" not in rows[0]:
                yield paragraph + " ".join(columns[0])
        else:
            yield (paragraph := block)


def find_undocumented_names(package, reference):
    """Return the exports absent from the package's section, and the fields not named with their class."""
    section = reference.split(f"\n## {package}\n")[1].split("\n## ")[0]
    passages = [extract_code_identifiers(passage) for passage in split_passages(section)]
    module = import_module(package)
    undocumented_names = set(module.__all__) - extract_code_identifiers(section)
    for name in module.__all__:
        if dataclasses.is_dataclass(cls := getattr(module, name)):
            documented_names = set().union(*(identifiers for identifiers in passages if name in identifiers))
            # An inherited field is documented with the base class.
            field_names = {field.name for field in dataclasses.fields(cls)} & set(
                get_annotations(cls, format=Format.STRING)
            )
            undocumented_names |= {f"{name}.{field_name}" for field_name in field_names - documented_names}
    return undocumented_names


@pytest.mark.parametrize("package", ["api", "neural", "readers", "authoring"])
def test_reference_documents_every_public_name(package):
    undocumented_names = find_undocumented_names(f"tanbench.{package}", REFERENCE)
    assert not undocumented_names, f"docs/plugin-api.md lacks {sorted(undocumented_names)}"


@pytest.mark.parametrize(
    ("row_prefix", "expected_name"),
    [
        ("| `name` |", "Spec.name"),
        ("| `file`, `row` |", "Batch.file"),
        ("| `encoder` |", "ClassifierSpec.encoder"),
    ],
)
def test_deleted_reference_row_is_detected(row_prefix, expected_name):
    lines = [line for line in REFERENCE.splitlines() if not line.startswith(row_prefix)]
    assert expected_name in find_undocumented_names("tanbench.api", "\n".join(lines))
