import csv
import io
import json
import shutil
import sys
import warnings

import pytest

from tanbench.cli import main
from tests.helpers.suites import run_suite, write_suite

UNSAFE_NAME = "=1+<b>_$x$ \\input{y} | [red] %'"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `tanbench` in this process, and check its exit status."""
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["tanbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_command


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    classifiers = f'["constant", {{ name = "logistic", label = {json.dumps(UNSAFE_NAME)} }}]'
    return run_suite(
        write_suite(tmp_path_factory.mktemp("names"), "in", classifiers=classifiers)
    ).workspace.root


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], UNSAFE_NAME),
        (["--format", "markdown"], r"=1+&lt;b&gt;\_\$x\$ \\input{y} \| \[red\] %'"),
        (
            ["--format", "latex"],
            r"=1+\textless{}b\textgreater{}\_\$x\$ \textbackslash{}input\{y\} \textbar{} {[}red{]} \%'",
        ),
        (["--format", "csv"], f",'{UNSAFE_NAME}"),
    ],
)
def test_names_stay_text_in_every_table(cli, workspace, options, expected):
    assert expected in cli("leaderboard", "--workspace", workspace, *options).out


def test_sql_formats(cli, workspace):
    query = "SELECT classifier, -1.5 AS n, fold, 'nan'::DOUBLE AS undefined FROM results ORDER BY 1 LIMIT 1"
    outputs = {
        name: cli("sql", query, "--format", name, "--workspace", workspace).out
        for name in ("table", "csv", "json")
    }
    assert json.loads(outputs["json"]) == [
        {"classifier": UNSAFE_NAME, "n": -1.5, "fold": None, "undefined": None}
    ]
    assert list(csv.reader(io.StringIO(outputs["csv"])))[1] == [f"'{UNSAFE_NAME}", "-1.5", "", "nan"]
    assert f"{UNSAFE_NAME}  -1.5  NULL" in outputs["table"]


def test_one_seed_is_too_few_to_tell(cli, workspace):
    assert "Too few seeds" in cli("leaderboard", "--workspace", workspace).out
    assert "too few seeds to tell" in cli("compare", "constant", UNSAFE_NAME, "--workspace", workspace).out


def test_remove_and_clean_report_what_they_delete(cli, workspace, tmp_path):
    options = ["--workspace", shutil.copytree(workspace, tmp_path / "w")]
    assert cli("remove", "--study", "s", "--dry-run", *options).out == "Would remove 4 cells.\n"
    assert cli("remove", "--suite", "suite", *options).out.startswith("Removed 4 cells.")
    assert "No results yet" in cli("leaderboard", *options).out
    for flags, count in ((["--dry-run"], "4"), (["--history"], "4"), ([], "0")):
        rows = [line.split()[:2] for line in cli("clean", *flags, *options).out.splitlines()]
        assert ["models", count] in rows


def test_run_without_data_suggests_listing_datasets(cli, tmp_path):
    output = cli("run", "paper", "--data-dir", tmp_path, "--workspace", tmp_path / "w", status=1)
    *_, problems, next_line = output.err.splitlines()
    assert problems == "See the errors above: studies that could not run (3)." and not output.out
    assert next_line == f"Next: tanbench data list --data-dir {tmp_path}"
    assert "nf-unsw-nb15" in cli(*next_line.split()[2:]).out


def test_clean_frees_traffic_that_inspect_cached(cli, tmp_path):
    cli("data", "inspect", "synthetic-flows", "--workspace", tmp_path)
    assert list(tmp_path.rglob("rows.arrow"))
    cli("clean", "--workspace", tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and path.name != "lock"] == []


def test_empty_workspace_renders_and_stays_empty(cli, tmp_path):
    assert "No results yet" in cli("leaderboard", "--workspace", tmp_path).out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["sql", "SELEC 1"], "syntax error"),
        (["sql", "SELECT roc FROM results"], "roc_auc"),
        (["leaderboard", "--metric", "rocauc"], "Did you mean 'roc_auc'"),
        (["leaderboard", "--study", "t"], "no study named 't'"),
        (["leaderboard", "--method", "zzz*"], "no method matches"),
        (["compare", "constant", "constan"], "no method named"),
        (["remove"], "give --suite, --study or --origin"),
        (["remove", "--study", "t"], "no results have the study 't'"),
        (["merge", "nowhere"], "neither an export nor a workspace"),
        (["run", "quikstart"], "Did you mean 'quickstart'"),
        (["run", "quickstart", "--shard", "0/2"], "from 1 to N"),
        (["run", "quickstart", "--device", "tpu"], "auto, cpu or cuda"),
    ],
)
def test_bad_input_gets_message_and_status_2(cli, workspace, command, message):
    assert message in cli(*command, "--workspace", workspace, status=2).err
