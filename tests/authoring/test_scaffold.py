import os
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tanbench
from tanbench.api import InputError
from tanbench.authoring.check_request import CheckRequest
from tanbench.authoring.scaffold import define_package, write_package
from tanbench.registry import Registry
from tests.helpers.packages import declare_entry_point

#: The names include a keyword, a leading digit and a standard module, none of which is importable as is.
PACKAGES = {
    "class": ("classifier", False),
    "3d-net": ("classifier", True),
    "json": ("adapter", False),
    "Mean_Gap": ("adapter", True),
    "brier.v2": ("selector", False),
    "new-mapper": ("mapper", False),
    "new-data": ("dataset", False),
    "new-scenario": ("scenario", False),
    "new-metric": ("metric", False),
    "new-strategy": ("strategy", False),
}


def install_without_build(directory, site_directory):
    """Copy the source of the package in `directory` to `site_directory`, and declare its entry point."""
    shutil.copytree(directory / "src", site_directory, dirs_exist_ok=True)
    declare_entry_point(directory, site_directory)


@pytest.fixture(scope="module")
def package_directory(tmp_path_factory):
    """Generate a package from every template, and install them and the example in `site`.

    A build takes a second, so pip builds only the example and the package that has data files.
    """
    root = tmp_path_factory.mktemp("packages")
    for name, (kind, torch) in PACKAGES.items():
        write_package(define_package(kind, name, Registry(), torch=torch), root / name)
    example = Path(__file__).parents[2] / "plugins" / "example"
    shutil.copytree(example, root / "example", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    pip_options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", root / "site"]
    directories = [root / "new-data", root / "example"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *pip_options, *directories], check=True)
    for name in PACKAGES.keys() - {"new-data"}:
        install_without_build(root / name, root / "site")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(root / "site"), prepend=os.pathsep)
        yield root


def test_templates_pass_all_checks(package_directory, assert_checks_pass):
    sample = package_directory / "site" / "tanbench_new_data" / "sample.csv"
    requests = [CheckRequest(name, path=sample if name == "new-data" else None) for name in PACKAGES]
    assert_checks_pass([*requests, CheckRequest("new-data-sample")], package_directory / "site")


@pytest.fixture(scope="module")
def template_results(package_directory, tmp_path_factory):
    """Run the studies of every generated suite as one suite, so that they share their workers."""
    texts = [(package_directory / name / "suite.toml").read_text() for name in PACKAGES]
    suite = {"datasets": {}, "study": []}
    for content in map(tomllib.loads, texts):
        suite["datasets"] |= content["datasets"]
        suite["study"] += content["study"]
    workspace = tmp_path_factory.mktemp("results")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package_directory / "site")
        tanbench.run(suite, workspace=workspace, seeds=1, jobs=1, quiet=True)
    return tanbench.open(workspace)


@pytest.mark.parametrize("name", PACKAGES)
def test_template_suite_ranks_plugin_with_baselines(template_results, name):
    rows = template_results.sql(
        "SELECT contains(concat(method, mapper, target, scenario, metric), $1) AS uses_plugin, value "
        "FROM results JOIN (SELECT cell, metric, value FROM metrics) USING (cell) "
        "WHERE starts_with(study, $1) AND metric IN ('roc_auc', $1)",
        [name],
    )
    assert 0 < rows.uses_plugin.sum() < len(rows)
    assert rows.value[rows.uses_plugin].max() > 0.8


def test_generated_test_passes(package_directory, monkeypatch):
    monkeypatch.syspath_prepend(package_directory / "site")
    [test_file] = (package_directory / "new-data" / "tests").iterdir()
    runpy.run_path(str(test_file))["test_plugin_passes_checks"]()


def test_example_plugins_pass_all_checks(package_directory, assert_checks_pass):
    names = ("example-bayes", "example-quantiles", "example-scarce", "example-cost")
    assert_checks_pass(list(map(CheckRequest, names)), package_directory / "site")


def test_example_scenario_and_metric_reach_site_without_plugin(package_directory, cli, tmp_path):
    suite = package_directory / "example" / "suite.toml"
    stdout = cli("run", suite, "--seeds", 2, "--jobs", 1, cwd=tmp_path).stdout
    assert "\nexample-scarce" in stdout
    original, merged = tanbench.open(tmp_path / "results"), tanbench.open(tmp_path / "merged")
    costs = original.sql(
        "SELECT value, (fp + 5 * fn) / n_test AS expected FROM results "
        "JOIN (SELECT cell, value FROM metrics WHERE metric = 'example-cost') USING (cell) "
        "WHERE scenario = 'example-scarce'"
    )
    assert len(costs) == 32 and costs.value.tolist() == pytest.approx(costs.expected.tolist())

    # The package is on the path of the subprocess only.
    with pytest.raises(InputError, match="no metric is named"):
        Registry().get("metric", "example-cost")
    original.export(tmp_path / "export.jsonl")
    merged.merge(tmp_path / "export.jsonl")
    query = (
        "SELECT method, mean, low, high FROM rankings WHERE scenario = 'example-scarce' "
        "AND metric = 'example-cost' AND track = 'unlabelled-target' ORDER BY position"
    )
    ranking = merged.sql(query)
    assert ranking.equals(original.sql(query))
    assert len(ranking) == 4 and ranking["mean"].is_monotonic_increasing
    assert (ranking.low < ranking["mean"]).all() and (ranking["mean"] < ranking.high).all()

    merged.write_leaderboard(tmp_path / "site")
    assert "example-scarce" in (tmp_path / "site" / "index.html").read_text()
    [page] = (tmp_path / "site").rglob("*example-scarce-unlabelled-target*.html")
    for expected_text in ("Cost at 5:1 (lower is better)", "100 per class", f"{ranking['mean'][0]:.3f}"):
        assert expected_text in page.read_text()


def test_printed_commands_refer_to_generated_files(cli, tmp_path):
    stdout = cli("plugins", "new", "dataset", "lab", "--out", "my directory", cwd=tmp_path).stdout
    install, check, run = map(shlex.split, stdout.splitlines())
    assert install == ["pip", "install", "-e", "./my directory"]
    assert check[:4] == ["tanbench", "plugins", "check", "lab"] and (tmp_path / check[-1]).is_file()
    assert (tmp_path / run[-1]).is_file()


def test_existing_file_prevents_all_writes(cli, tmp_path):
    (directory := tmp_path / "tanbench-mine").mkdir()
    (directory / "suite.toml").write_text("mine")
    assert "suite.toml exists" in cli("plugins", "new", "mapper", "mine", cwd=tmp_path, status=2).stderr
    assert [(file.name, file.read_text()) for file in directory.iterdir()] == [("suite.toml", "mine")]


def test_file_at_directory_path_is_rejected(tmp_path):
    (tmp_path / "tests").touch()
    with pytest.raises(InputError, match="tests exists"):
        write_package(define_package("mapper", "mine", Registry()), tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "tests"]


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("clasifier", "mine", "Did you mean 'classifier'"),
        ("classifier", "XGBoost", "already has the classifier 'xgboost'"),
        ("adapter", "mlp", "already has the classifier 'mlp'"),
        ("classifier", "builtin", "would shadow tanbench_builtin"),
        *(
            ("mapper", name, "not a valid package name")
            for name in ("", "a b", "../a", 'a"', "a-", "é", "a\n", "a" * 61)
        ),
    ],
)
def test_invalid_name_is_rejected(kind, name, message):
    with pytest.raises(InputError, match=message):
        define_package(kind, name, Registry())


def test_torch_option_is_rejected_for_mapper():
    with pytest.raises(InputError, match="--torch is for"):
        define_package("mapper", "mine", Registry(), torch=True)
