import re
import shutil
import signal
import subprocess
import sys

import pytest

import tanbench
from tanbench.diagnostics import optional_dependencies, run

SELECTION = "--target", "shifted", "--method", "logistic"


@pytest.fixture(scope="module")
def diagnosed_directory(results, tmp_path_factory):
    """A directory with a report, written by a script that has no __main__ guard."""
    directory = tmp_path_factory.mktemp("diagnosed")
    shutil.copytree(results.workspace.root, directory / "results")
    (directory / "script.py").write_text(
        "import sys, tanbench\n"
        "report = tanbench.open().diagnose('out', target='shifted', method='logistic')\n"
        "print(report.problems, {'torch', 'xgboost', 'sklearn', 'matplotlib'} & set(sys.modules))\n"
    )
    process = subprocess.run([sys.executable, "script.py"], cwd=directory, capture_output=True, text=True)
    assert process.stdout == "[] set()\n", process.stdout + process.stderr
    assert "leaked semaphore" not in process.stderr
    return directory


@pytest.fixture
def results_copy(diagnosed_directory, tmp_path):
    return tanbench.open(shutil.copytree(diagnosed_directory / "results", tmp_path / "results"))


def test_report_is_complete_and_escapes_names(diagnosed_directory):
    (page,) = (diagnosed_directory / "out").glob("*/index.html")
    for path in (page, diagnosed_directory / "out" / "index.html"):
        text = path.read_text(encoding="utf-8")
        links = re.findall(r'(?:src|href)="(?!#|data:)([^"]+)"', text)
        assert links and all((path.parent / link).is_file() for link in links)
        assert "Next step" in text and "uses target labels" in text
        assert "<i>" not in text and "<c>" not in text and "SYNTHETIC" not in text
    assert "port alone nearly determines the label" in page.read_text(encoding="utf-8")
    assert "&lt;i&gt;$noise$" in page.read_text(encoding="utf-8")
    assert "This method keeps one model, and no epochs." in page.read_text(encoding="utf-8")
    assert "&lt;i&gt;$noise$" in (page.parent / "shortcuts.svg").read_text(encoding="utf-8")
    optional = {"shap": "shap", "umap": "umap-features"}
    for name in (
        "roc",
        "tsne-features",
        *(
            optional[module]
            for module in optional_dependencies.list_installed_modules()
            if module in optional
        ),
    ):
        assert f'href="{name}.pdf"' in page.read_text(encoding="utf-8")
        assert (page.parent / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_measurements_and_findings_are_stored_in_views(results_copy):
    shifted = results_copy.sql(
        "FROM diagnostics WHERE measure = 'ks_distance' AND scope = 'benign' ORDER BY value DESC"
    )
    assert (
        shifted.subject[0] == "moved" and shifted.uses_target_labels.all() and shifted.target[0] == "shifted"
    )
    assert shifted.value.isna().sum() == 1
    for start, uses_labels in (
        ("ROC-AUC is%", True),
        ("Cause: The %", True),
        ("On the source, port%", False),
    ):
        assert list(results_copy.sql("FROM findings WHERE finding LIKE ?", [start]).uses_target_labels) == [
            uses_labels
        ]


def test_repeated_run_uses_cache_and_adds_no_rows(cli, results_copy):
    before = results_copy.sql("FROM diagnostics ORDER BY ALL")
    process = cli("diagnose", "--workspace", results_copy.workspace.root, *SELECTION)
    assert "1 cell diagnosed, 1 from the cache" in process.stderr and "[uses target labels]" in process.stdout
    assert process.stdout.splitlines()[1].startswith("Cause: ") and "\nNext: " in process.stdout
    assert (results_copy.workspace.root / "diagnosis-report" / "index.html").is_file()
    assert results_copy.sql("FROM diagnostics ORDER BY ALL").equals(before)


@pytest.mark.parametrize("change", ["extras", "figure", "related_cells"])
def test_change_invalidates_cache_and_worker_crash_is_reported(results_copy, monkeypatch, change):
    if change == "extras":
        monkeypatch.setattr(optional_dependencies, "list_installed_modules", lambda: ["other"])
    elif change == "figure":
        next((results_copy.workspace.root / "diagnoses").glob("*/roc.svg")).unlink()
    else:
        import duckdb

        with duckdb.connect(results_copy.workspace.database) as connection:
            connection.execute("UPDATE store.cell SET current = false WHERE seed = 2")
    call = run.WorkerProcess.call
    monkeypatch.setattr(
        run.WorkerProcess, "call", lambda process, *_: call(process, signal.raise_signal, signal.SIGKILL)
    )
    (problem,) = results_copy.diagnose(target="shifted", method="logistic", quiet=True).problems
    assert "the worker was killed by SIGKILL" in problem


def test_merged_cells_report_skip_reason_and_synthetic_badge(cli, results, tmp_path):
    results.export(tmp_path / "cells.jsonl", study="neural")
    tanbench.open(tmp_path / "w").merge(tmp_path / "cells.jsonl")
    process = cli("diagnose", "--workspace", tmp_path / "w", "--out", tmp_path / "out", status=1)
    assert "it was merged" in process.stderr
    text = (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
    assert "it was merged" in text and "SYNTHETIC" in text


def test_invalid_arguments_raise_input_error(results_copy):
    with pytest.raises(tanbench.InputError, match="it is a file"):
        results_copy.diagnose(results_copy.workspace.database)
    with pytest.raises(tanbench.InputError, match="Did you mean 'tabular'"):
        results_copy.diagnose(study="tabluar")
