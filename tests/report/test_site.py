"""The site's content, and its handling of the output directory."""

import html
import json
import re
import shlex

import pytest

import tanbench
from tanbench.api import InputError
from tanbench.report.html import make_file_stem
from tanbench.report.output_directory import write_files
from tanbench.report.site import limits
from tanbench.report.site.limits import SiteLimitWarning
from tests.helpers.exports import UNSAFE_NAMES
from tests.helpers.pages import read_page_text
from tests.helpers.suites import REGISTRY


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("page_glob", "expected_texts", "unexpected_texts"),
    [
        ("boards/one-seed-*", ["Too few seeds to tell"], ["Clearly ahead", "Tied with", "and 95% interval"]),
        (
            "boards/one-method-*",
            ["The only ranked method", "SYNTHETIC", "assumed benign", "below chance"],
            [],
        ),
        ("boards/equal-*", ["both are tied", "Regret (uses target labels)", "0.012"], ["Clearly ahead"]),
        ("boards/all-failed-*", ["Not ranked", "1 failed", "0%"], ["Coverage is 100%"]),
        ("boards/planned-*", ["Not ranked"], ["Coverage is 100%"]),
        ("studies/gaps-*", ["for gaps in their results: 1 method"], []),
        ("studies/unlabelled-*", ["only alerts are counted"], []),
        ("boards/unlabelled-*", ["Not ranked", "Alerts per day", "20.00%"], ["ROC-AUC", "Tie"]),
        ("boards/study-in-*", ["Tied with 1 other", "sampled data"], ["Regret", "SYNTHETIC"]),
        ("datasets/east-*", ["v2", "9,000 of 90,000 published (10%)", "merged from theirs.jsonl"], []),
        ("datasets/quiet-*", ["assumed benign", "attack_intervals"], []),
        (
            "methods/oak-plain-*",
            ["depth = 3", "abacus", "numpy 9.9", "1 (ValueError)", "not yet run 6", "made.toml"],
            [],
        ),
    ],
)
def test_page_contains_expected_text(site, page_glob, expected_texts, unexpected_texts):
    page_text = read_page_text(site, page_glob)
    assert [fragment for fragment in expected_texts if fragment not in page_text] == []
    assert [fragment for fragment in unexpected_texts if fragment in page_text] == []


def test_site_contains_no_local_paths_or_undefined_values(site, results):
    for name, content in read_files(site).items():
        assert not re.search(rb"someone|\b(nan|None)\b", content), name
        assert str(results.workspace.root.parent).encode() not in content


def test_site_is_reproducible_across_processes(results, site, cli, tmp_path):
    process = cli("leaderboard", "--workspace", results.workspace.root, "--out", tmp_path)
    assert process.stdout.strip() == str(tmp_path / "index.html")
    assert read_files(tmp_path) == read_files(site)


def test_empty_workspace_shows_placeholder(tmp_path):
    tanbench.open(tmp_path).write_leaderboard(tmp_path / "site")
    assert "No results yet" in read_page_text(tmp_path / "site", "index.html")


def test_method_filter_preserves_ranks(results, tmp_path):
    results.write_leaderboard(tmp_path, study="study", metric="mcc", method="ash/plain/*")
    assert "First by MCC" in read_page_text(tmp_path, "index.html")
    assert "Rank 3 of 3" in read_page_text(tmp_path, "boards/study-in-*")
    assert [name for name, content in read_files(tmp_path).items() if re.search(b"oak|elm", content)] == []


def test_method_page_shows_command_and_provenance(quickstart, tmp_path):
    results = tanbench.open(quickstart)
    results.write_leaderboard(tmp_path, study="adaptation")
    page = read_page_text(tmp_path, "methods/mlp-dann-r3-*")
    assert "tanbench run quickstart --study adaptation --seeds 5" in page and "--stand-ins" not in page
    assert "hidden = [32, 32]" in page and "Ganin" in page and "this workspace" in page
    assert re.search(r"torch \d", page)


def test_unsafe_names_are_shell_quoted_in_commands(unsafe_site):
    command = re.search("tanbench run .* --seeds 6", read_page_text(unsafe_site, "studies/*"))[0]
    assert shlex.split(command)[2:5] == [
        f"./-{UNSAFE_NAMES[0]}.toml",
        "--study",
        UNSAFE_NAMES[0] + UNSAFE_NAMES[2],
    ]


def test_truncation_is_reported(results, tmp_path, monkeypatch):
    for name, limit in {
        "MAX_GROUPS": 2,
        "MAX_PAGES": 1,
        "MAX_ROWS": 2,
        "_MAX_RANKING_COST": 0,
    }.items():
        monkeypatch.setattr(limits, name, limit)
    with pytest.warns(SiteLimitWarning) as warning_records:
        results.write_leaderboard(tmp_path, study="study", max_figures=0)
    builder_text = " ".join(str(record.message) for record in warning_records)
    index_text = read_page_text(tmp_path, "index.html")
    assert all(f"Only {fragment}" in index_text for fragment in ("2 of 6 boards", "1 of 12 metrics"))
    assert all(fragment in builder_text for fragment in ("2 of 6 boards", "--study", "--max-figures"))
    assert "Only 2 of 3 methods are shown" in read_page_text(tmp_path, "boards/study-cross-source-only-*")
    assert "--method" in builder_text and "Only 0 figures" not in index_text
    assert not any(b"Build the site" in content for content in read_files(tmp_path).values())
    assert [len(list(tmp_path.glob(f"{directory}/*"))) for directory in ("boards", "methods")] == [2, 1]


def test_rebuild_removes_only_unedited_stale_files(results, tmp_path):
    results.write_leaderboard(tmp_path, study=["gaps", "equal"])
    (edited,) = tmp_path.glob("studies/gaps-*")
    user_file = tmp_path / "boards" / "mine.html"
    for path in (edited, user_file):
        path.write_text("mine")
    results.write_leaderboard(tmp_path, study="equal")
    assert set(tmp_path.rglob("gaps-*")) == {edited}
    assert user_file.read_text() == "mine" and list(tmp_path.glob("boards/equal-*"))


def test_user_file_is_not_overwritten(results, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for output_directory in (tmp_path, tmp_path / "index.html"):
        with pytest.raises(InputError, match=r"index\.html"):
            results.write_leaderboard(output_directory, study="equal")
    assert list(read_files(tmp_path).values()) == [b"mine"]


def test_edited_manifest_cannot_remove_files_outside_output_directory(tmp_path):
    output_directory, outside = tmp_path / "site", tmp_path / "outside"
    outside.write_bytes(b"same")
    write_files(output_directory, {"inside": b"same"}, "site")
    manifest = output_directory / ".tanbench-site.json"
    digest = json.loads(manifest.read_text())["inside"]
    manifest.write_text(json.dumps(dict.fromkeys(["inside", "../outside", str(outside)], digest)))
    write_files(output_directory, {}, "site")
    assert outside.exists() and not (output_directory / "inside").exists()


def test_file_stems_are_safe_and_distinct():
    names = [
        make_file_stem(name)
        for name in (*UNSAFE_NAMES, "", "a/b", "a-b", "A-B", "x" * 999, "x" * 998, "\ud800")
    ]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{,70}", name) for name in names)


def test_scenarios_without_plugin_records_are_described_by_installed_plugins(site):
    assert REGISTRY.get("scenario", "mixed").spec.summary in html.unescape(
        (site / "reading.html").read_text(encoding="utf-8")
    )
