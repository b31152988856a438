import shlex
import shutil
import subprocess
import sys

import pytest

from tanbench.cli import run_output


def test_quickstart_ends_with_short_summary_and_next_command_runs(quickstart, tmp_path):
    shutil.copytree(quickstart, tmp_path / "my results")
    options = {
        "cwd": tmp_path,
        "text": True,
        "check": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    command = [sys.executable, "-m", "tanbench", "run", "quickstart", "--workspace", "my results"]
    lines = subprocess.run(command, **options).stdout.splitlines()
    next_command = lines.pop().removeprefix("Next: ")
    assert len(lines) < 49 and max(map(len, lines)) < 100
    assert "flows (SYNTHETIC data)" in lines
    assert any(line.split()[:2] == ["cross", "xgboost"] and "beats both others" in line for line in lines)
    assert shlex.split(next_command)[-3:] == ["leaderboard", "--workspace", "my results"]
    leaderboard = subprocess.run(next_command, shell=True, **options).stdout
    assert "95% interval" in leaderboard and max(map(len, leaderboard.splitlines())) < 100


@pytest.mark.parametrize("is_on_path", [True, False])
def test_next_command_has_program_path_unless_it_is_on_path(tmp_path, monkeypatch, is_on_path):
    (program := tmp_path / "tanbench").touch(0o755)
    monkeypatch.setattr(sys, "argv", [str(program), "run"])
    monkeypatch.setenv("PATH", str(tmp_path if is_on_path else tmp_path / "other"))
    assert run_output._get_program_arguments() == ["tanbench" if is_on_path else str(program)]
