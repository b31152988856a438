"""The front page's findings, on results whose answers are known."""

import pytest

from tanbench.api import InputError
from tanbench.report.selection import Selection
from tanbench.report.site.findings import (
    FINDERS,
    find_adaptation_effect,
    find_label_budget,
    find_transfer_loss,
)
from tanbench.report.site.limits import SiteLimitWarning
from tanbench.report.site.options import SiteOptions
from tanbench.report.studies import create_studies
from tests.helpers.exports import ExportBuilder
from tests.helpers.pages import read_page_text

PAIR, IN_DOMAIN = [("east", "west")], [("east", "east"), ("west", "west")]
PLAIN, ALIGNED, TUNED = ("oak", "plain"), ("oak", "aligned"), ("oak", "tuned")


@pytest.fixture(scope="module")
def planted_results(tmp_path_factory):
    export = ExportBuilder()
    export.add_dataset("made-up", synthetic=True)
    export.add_dataset("leaky", known_faults=["ports leak the label"], subset="One day", publisher="A lab")
    export.add_study("generated", display_order=0)
    export.add_study("falls", display_order=2, title="The main study")
    export.add_study("faulty", display_order=3)

    def add_transfer(study, in_domain, cross_domain, pairs=PAIR, **options):
        export.add_cells(study, "in", [(name, name) for name in pairs[0]], in_domain, **options)
        export.add_cells(study, "cross", pairs, cross_domain, **options)

    add_transfer(
        "falls",
        {PLAIN: 0.95, ("elm", "plain"): 0.8},
        {PLAIN: 0.6, ("elm", "plain"): 0.7},
        scoring_seconds=0.004,
    )
    add_transfer("rises", {PLAIN: 0.7}, {PLAIN: 0.9})
    add_transfer("unchanged", {PLAIN: 0.8}, {PLAIN: 0.8}, noise=0.05)
    add_transfer("one-seed", {PLAIN: 0.9}, {PLAIN: 0.5, ALIGNED: 0.8}, seeds=1)
    add_transfer("faulty", {PLAIN: 0.9}, {PLAIN: 0.6}, [("leaky", "west")])
    export.add_cells("generated", "cross", [("made-up", "west")], {PLAIN: 0.6, ALIGNED: 0.9})
    export.add_cells("helps", "cross", PAIR, {PLAIN: 0.6, ALIGNED: 0.8, ("oak", "skewed"): 0.4})
    export.add_cells("hurts", "cross", PAIR, {PLAIN: 0.8, ALIGNED: 0.6})
    export.add_cells("no-control", "cross", PAIR, {ALIGNED: 0.8})
    export.add_cells("no-reference", "fine-tune", PAIR, {TUNED: 0.9}, budget=10)
    for study, scores, seeds in (
        ("enough", (0.7, 0.95, 0.97), 6),
        ("at-once", (0.96, 0.96, 0.97), 6),
        ("dips", (0.96, 0.7, 0.97), 6),
        ("never", (0.6, 0.7, 0.8), 6),
        ("no-interval", (0.7, 0.96, 0.97), 1),
    ):
        export.add_cells(study, "in", IN_DOMAIN, {PLAIN: 0.96}, seeds=seeds)
        for budget, score in zip((5, 10, 50), scores, strict=True):
            export.add_cells(study, "fine-tune", PAIR, {TUNED: score}, budget=budget, seeds=seeds)
    return export.merge_into_workspace(tmp_path_factory.mktemp("findings"))


@pytest.fixture(scope="module")
def studies(planted_results):
    snapshot = planted_results.read_snapshot()
    return {study.name: study for study in create_studies(snapshot, Selection(), snapshot.groups)}


def query_mean(results, study, where):
    return results.sql(f"SELECT avg(roc_auc) FROM results WHERE study = '{study}' AND {where}").iloc[0, 0]


def test_loss_is_that_of_the_best_in_domain_method(planted_results, studies):
    before, after, best = (
        query_mean(
            planted_results, "falls", f"source = 'east' AND scenario = '{scenario}' AND classifier = '{name}'"
        )
        for scenario, name in (("in", "oak"), ("cross", "oak"), ("cross", "elm"))
    )
    finding = find_transfer_loss(studies["falls"])
    assert finding.answer == f"ROC-AUC falls from {before:.3f} to {after:.3f}"
    assert finding.explanation.startswith("oak/plain/best, the best method in-domain")
    assert f"is elm/plain/best, with {best:.3f}" in finding.explanation


def test_largest_gain_matches_sql(planted_results, studies):
    adapted, control = (
        query_mean(planted_results, "helps", f"adapter = '{name}'") for name in ("aligned", "plain")
    )
    explanation = find_adaptation_effect(studies["helps"]).explanation
    assert f"oak/aligned/best: {adapted - control:+.3f} ROC-AUC, to {adapted:.3f}" in explanation


@pytest.mark.parametrize(
    ("find", "study", "expected_answer", "expected_text"),
    [
        (find_transfer_loss, "rises", "ROC-AUC rises from", "95% interval"),
        (find_transfer_loss, "unchanged", "Undecided", "intervals overlap"),
        (find_transfer_loss, "one-seed", "Undecided", "too few seeds"),
        (find_adaptation_effect, "helps", "1 of 2 adapted methods clearly helps", "1 better, 1 worse."),
        (find_adaptation_effect, "hurts", "No", "1 worse."),
        (find_adaptation_effect, "one-seed", "Undecided", "1 undecided."),
        (find_label_budget, "enough", "10 labels per class", "smaller budget tried is 5 labels"),
        (find_label_budget, "at-once", "5 labels per class", "No smaller budget"),
        (find_label_budget, "dips", "50 labels per class", "smaller budget tried is 10 labels"),
        (find_label_budget, "never", "More than 50 labels per class", "largest budget"),
        (find_label_budget, "no-interval", "Undecided: perhaps 10 labels per class", "no interval"),
    ],
)
def test_answer_follows_the_results(studies, find, study, expected_answer, expected_text):
    finding = find(studies[study])
    assert finding.answer.startswith(expected_answer) and expected_text in finding.explanation


@pytest.mark.parametrize("study", ["no-control", "no-reference"])
def test_finding_without_evidence_is_omitted(studies, study):
    assert [find(studies[study]) for find in FINDERS] == [None] * 3


def test_studies_follow_declared_order_with_synthetic_ones_last(studies):
    names = list(studies)
    assert names[:3] == ["falls", "faulty", "at-once"] and names[-1] == "generated"


def test_front_page_marks_synthetic_data_and_known_faults(planted_results, tmp_path):
    planted_results.write_leaderboard(tmp_path, study=["generated", "faulty"])
    text = read_page_text(tmp_path, "index.html")
    loss_text, adaptation_text = text.split("Does adaptation without labels help?")
    assert "Known fault of leaky: ports leak the label" in loss_text and "synthetic data" not in loss_text
    assert "This is synthetic data" in adaptation_text and "How many labels" not in text
    dataset_text = read_page_text(tmp_path, "datasets/leaky-*")
    assert all(part in dataset_text for part in ("A lab", "One day", "a sample of the published set"))


def test_main_boards_keep_figures_at_any_limit(planted_results, tmp_path):
    with pytest.warns(SiteLimitWarning, match="--max-figures"):
        planted_results.write_leaderboard(tmp_path, study=["falls", "rises"], max_figures=0)
    for study in ("falls", "rises"):
        (path,) = tmp_path.glob(f"boards/{study}-cross-*")
        assert f"img/{study}-heat-map" in path.read_text(encoding="utf-8")
    assert not list(tmp_path.glob("img/*scenarios*"))
    # 0.004 s for 800 test rows.
    assert "Scoring (µs per sample) Model size (kB) elm/plain/best 0.70" in read_page_text(
        tmp_path, "studies/falls-*"
    )
    assert " 5 n/a oak/plain/best" in read_page_text(tmp_path, "studies/falls-*")
    assert "Scoring time" not in read_page_text(tmp_path, "studies/rises-*")


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", "//example.org", "/docs", "\\\\host", "a b", "ftp://example.org"]
)
def test_link_that_is_not_http_or_relative_is_refused(url):
    with pytest.raises(InputError, match="--docs-url must be"):
        SiteOptions(docs_url=url)
