import os
import random
import re
import shutil
import string
import subprocess
from itertools import permutations

import pytest

import tanbench
from tanbench.report.formats import render_leaderboard
from tanbench.report.latex import Column, Number, PaperTable, Text, to_latex
from tanbench.report.latex_text import escape_text
from tanbench.report.paper_tables import iterate_paper_tables
from tanbench.report.selection import Selection
from tests.helpers.exports import ExportBuilder

NETWORKS = [f"nf-cse-cic-ids201{index}" for index in range(7)]
ALPHABET = string.printable + "éÖçßøłąж流😀µ±→\u0301\u202e"


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Studies of 42 tasks, of 70 methods, and of four methods whose verdicts are known."""
    export = ExportBuilder()
    export.add_dataset("east", known_faults=["labels leak"])
    export.add_dataset("west", published_rows=10**6)
    export.add_cells(
        "wide", "cross", permutations(NETWORKS, 2), {("oak", "plain"): 0.8, ("elm", "plain"): 0.7}, seeds=1
    )
    scores = {(f"classifier-{index}", "plain"): 0.3 + index / 200 for index in range(70)}
    export.add_cells("tall", "cross", [("east", "west")], scores, seeds=1)
    scores = {("oak", "plain"): 0.7, ("oak", "helps"): 0.9, ("oak", "hurts"): 0.4, ("elm", "helps"): 0.99}
    export.add_cells("known", "cross", permutations(("east", "west")), scores, failed={("elm", 0)})
    return export.merge_into_workspace(tmp_path_factory.mktemp("paper")).read_snapshot()


def find_table(snapshot, label_prefix, **selection):
    tables = iterate_paper_tables(snapshot, Selection(**selection))
    return [table for table in tables if table.label.startswith(f"tab:{label_prefix}")][-1]


def get_cells_by_method(table, column):
    return dict(zip((cell.text for cell in table.key_columns[0].cells), column.cells, strict=True))


def create_random_table(rng, index):
    """Return a table of random shape, whose text has TeX's special characters and long words."""

    def create_text():
        alphabet = rng.choice([ALPHABET, "MW_m", "il-/ "])
        return "".join(rng.choices(alphabet, k=rng.choice([1, 8, 25, 60])))

    row_count, groups = rng.choice([1, 4, 30]), [create_text() for _ in range(3)]
    numbers = [
        Number("-12.345", "10.000", "*", is_bold=True),
        Number("0.500", "0.100", is_parenthesized=True),
        Number(""),
    ]
    columns = [
        Column(create_text(), rng.choices(numbers, k=row_count), group)
        for group in groups
        for _ in range(rng.randint(1, 4))
    ]
    key_column = Column(
        create_text(), [Text(create_text(), "ab") for _ in range(row_count)], is_numeric=False
    )
    return PaperTable(f"tab:random{index}", create_text(), [key_column], columns, notes=[create_text()])


@pytest.mark.parametrize("class_options", ["10pt", "12pt,twocolumn"])
def test_tables_compile_and_fit_the_page(snapshot, results, unsafe_results, tmp_path, class_options):
    if (
        not shutil.which("pdflatex")
        or subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode
    ):
        pytest.skip("pdflatex and the booktabs package are needed")
    rng = random.Random(class_options)
    snapshots = (snapshot, results.read_snapshot(), unsafe_results.read_snapshot())
    tables = [table for item in snapshots for table in iterate_paper_tables(item, Selection())]
    latex = to_latex([*tables, *(create_random_table(rng, index) for index in range(10))])
    (tmp_path / "tables.tex").write_text(latex, encoding="ascii")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{class_options}]{{article}}\usepackage{{booktabs}}"
        r"\begin{document}\input{tables}\end{document}"
    )
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"],
        cwd=tmp_path,
        env=os.environ | {"TEXMFVAR": str(tmp_path)},
        capture_output=True,
    )
    log = (tmp_path / "paper.log").read_text(encoding="latin-1")
    assert process.returncode == 0, log[-2000:]
    assert re.findall(r"(?m)^.*(?:Overfull|Float too large|Missing character|Font Warning).*", log) == []
    labels = re.findall(r"\\newlabel\{(.*?)\}", (tmp_path / "paper.aux").read_text())
    assert len(set(labels)) == latex.count("\\caption{") > 52


@pytest.mark.parametrize(("metric", "sign"), [("roc_auc", 1), ("fpr", -1)])
def test_bold_and_marks_follow_direction_of_metric(snapshot, metric, sign):
    table = find_table(snapshot, "known-cross", metric=metric)
    assert ("lower is better" in table.title) == (sign < 0)
    assert [(column.group, column.heading) for column in table.columns[:2]] == [
        ("east", "west"),
        ("west", "east"),
    ]
    for column in table.columns[:3]:
        cells = get_cells_by_method(table, column)
        assert {name: (cell.is_bold, cell.mark, cell.is_parenthesized) for name, cell in cells.items()} == {
            "oak/helps/best": (True, "*", False),
            "oak/plain/best": (False, "", False),
            "oak/hurts/best": (False, r"\dagger", False),
            "elm/helps/best": (False, "", True),
        }
        assert float(cells["oak/helps/best"].value) == pytest.approx(0.5 + sign * 0.4, abs=0.01)
    assert "same classifier with the adapter plain" in " ".join(table.legend)


def test_notes_name_faulty_and_sampled_datasets(snapshot):
    notes = find_table(snapshot, "known-cross").notes
    assert {"Known fault (labels leak): east.", "Sampled data: west."} <= set(notes)


def test_hidden_method_still_counts_as_best(snapshot):
    table = find_table(snapshot, "known-cross", method="oak/hurts/*")
    assert [(cell.is_bold, cell.mark) for cell in table.columns[0].cells] == [(False, r"\dagger")]
    assert "Shows 1 of 4 methods" in " ".join(table.legend)


@pytest.mark.parametrize("study", ["wide", "tall"])
def test_split_table_prints_each_value_once(snapshot, study):
    table = find_table(snapshot, f"{study}-cross")
    (group,) = (group for group in snapshot.groups if group.key.study == study)
    expected = [*group.get_values("roc_auc").ravel(), *group.get_values("f1_macro").mean(axis=(1, 2))]
    expected += [*group.get_values("roc_auc").mean(axis=(1, 2))] * (study == "wide")
    latex = to_latex([table])
    body = "".join(re.findall(r"(?s)\\midrule(.*?)\\bottomrule", latex))
    assert sorted(re.findall(r"\d\.\d{3}", body)) == sorted(f"{value:.3f}" for value in expected)
    assert "part 2 of" in latex


def test_quickstart_marks_match_sql_and_each_table_is_marked_synthetic(quickstart):
    results = tanbench.open(quickstart)
    snapshot = results.read_snapshot()
    table = find_table(snapshot, "adaptation-cross")
    rows = results.sql(
        "SELECT replace(method, '/source-auc', ''), verdict FROM ranking_comparisons "
        "WHERE (study, scenario, metric, control) = ('adaptation', 'cross', 'roc_auc', 'mlp/none/source-auc')"
    )
    expected = {
        name: {"better": "*", "worse": r"\dagger"}.get(verdict, "") for name, verdict in rows.to_numpy()
    }
    cells = get_cells_by_method(table, table.columns[0])
    assert {name: cell.mark for name, cell in cells.items()} == expected | {"mlp": ""}
    floats = render_leaderboard(snapshot, Selection(), "latex").split("\\caption")[1:]
    assert len(floats) == 11 and all("SYNTHETIC" in text for text in floats)


def test_missing_values_are_dashes_and_never_bold(results):
    latex = to_latex([find_table(results.read_snapshot("all-failed"), "all-failed-cross")])
    assert r"oak/plain/best & -- & -- \\" in latex and "fontseries" not in latex
    assert "no result, or undefined" in latex


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a--b ``c'' !`", "a-{}-b `{}`c'{}' !{}`"),
        ("Zürich Ołtarze\u0301w í ç", r"Z\"{u}rich O\l{}tarz\'{e}w \'{\i} \c{c}"),
        ("β 流", r"$\beta$ \tanbenchchar{6D41}"),
        ("^^41\n\n#1", r"\textasciicircum{}\textasciicircum{}41  \#1"),
    ],
)
def test_text_is_escaped(text, expected):
    assert escape_text(text) == expected
