"""Runs the fenced code blocks of each tutorial in order."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import tanbench
from tanbench.cli import app
from tests.helpers.packages import declare_entry_point

TUTORIAL_DIRECTORY = Path(__file__).parents[2] / "docs/tutorials"


def run_command(command, monkeypatch):
    """Run a tutorial's `command` in this process, which saves the imports of a new one."""
    match shlex.split(command):
        case ["tanbench", *arguments]:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            print(result.output)
        case ["python", script]:
            runpy.run_path(script)
        case ["pip", "install", "-e", directory]:
            source_directory = Path(directory, "src").absolute()
            declare_entry_point(Path(directory), source_directory)
            monkeypatch.syspath_prepend(source_directory)
            monkeypatch.setenv("PYTHONPATH", str(source_directory), prepend=os.pathsep)
        case _:
            pytest.fail(f"Unsupported command: {command}")


@pytest.fixture
def run_tutorial(tmp_path, monkeypatch, capsys):
    """Run each `sh` block, save each other block under the name in its first line, and return the output."""
    monkeypatch.chdir(tmp_path)

    def run_blocks(name):
        page = (TUTORIAL_DIRECTORY / name).read_text("utf-8")
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            if language == "sh":
                for command in text.splitlines():
                    run_command(command, monkeypatch)
            else:
                Path(text.split()[1]).write_text(text)
        return capsys.readouterr().out

    yield run_blocks
    sys.modules.pop("tanbench_my_bayes", None)


def test_researcher_tutorial_typesets_table(run_tutorial):
    run_tutorial("researcher.md")
    assert "CORAL" in Path("tables/leaderboard.tex").read_text().upper()
    assert list(Path("tables/figures").glob("*.pdf"))
    assert tanbench.open("merged").merge("shift.jsonl.zst").added == 60
    if not shutil.which("pdflatex"):
        pytest.skip("compiling the paper needs pdflatex")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, stdin=subprocess.DEVNULL)


def test_plugin_tutorial_runs_edited_classifier(run_tutorial):
    run_tutorial("plugin-author.md")
    cells = tanbench.open().sql("FROM results WHERE classifier = 'my-bayes' AND scenario = 'in'")
    assert len(cells) == 6 and cells["roc_auc"].min() > 0.7
    assert cells["parameters"].str.contains("var_smoothing").all()


def test_security_tutorial_alerts_on_exactly_the_scan(run_tutorial):
    pytest.importorskip("onnxruntime")
    assert "[ True False]" in run_tutorial("security-engineer.md")
    log = pd.read_json("logs/conn.log", lines=True)
    assert set(pd.read_csv("alerts.csv")["row"] - 1) == set(log.index[log["id.resp_p"] == 23])
    # The comment in predict.py lists the features in the order of the model card.
    feature_names = re.search(r"# (duration_ms.*)", Path("predict.py").read_text())[1].split(", ")
    card = Path("detector.card.md").read_text().replace("\\", "")
    assert re.findall(r"^\| \d+ \| (\w+)", card, re.MULTILINE) == feature_names
