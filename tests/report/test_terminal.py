import random
import re
from collections import Counter
from dataclasses import replace

import pytest
from rich.cells import cell_len

from tanbench.report.formats import render_leaderboard
from tanbench.report.run_summary import MAX_LINE_COUNT, render_run_summary
from tanbench.report.selection import Selection
from tanbench.report.tables import Table, to_terminal
from tanbench.report.terminal import to_wrapped_terminal


def get_max_width(text):
    return max(map(cell_len, text.splitlines()))


def get_summary_rows(results, study, method="*"):
    text = render_run_summary(results.read_snapshot(study).groups, Selection(method=method), 200)
    return [re.split(r" {2,}", line) for line in text.splitlines()[3:]]


@pytest.mark.parametrize("seed", range(20))
def test_wrapped_table_fits_and_loses_no_character(seed):
    rng = random.Random(seed)

    def create_text():
        return "".join(rng.choices(rng.choice(["abc  ", "d/e", "流量 f"]), k=rng.choice([0, 3, 12, 40, 150])))

    headings = ["Dataset", "Method", "Task"][: rng.randint(0, 3)] + [
        create_text() for _ in range(rng.randint(1, 9))
    ]
    table = Table(
        create_text(), headings, [[create_text() for _ in headings] for _ in range(4)], [create_text()]
    )
    width = rng.randint(60, 99)
    text = to_wrapped_terminal(table, width)
    assert get_max_width(text) <= width
    assert Counter(re.sub(r"[-\s]", "", to_terminal(table))) <= Counter(text)


def test_narrow_table_is_unchanged_and_wide_table_repeats_its_keys():
    table = Table(
        "Title", ["#", "Method", "A", "B"], [["1", "oak", "x" * 40, ""], ["2", "elm", "", "y" * 40]]
    )
    assert to_wrapped_terminal(table, 99) == to_terminal(table)
    rows = [line.split() for line in to_wrapped_terminal(table, 60).splitlines() if line[:1].isdigit()]
    assert rows == [["1", "oak", "x" * 40], ["2", "elm"], ["2", "elm", "y" * 40]]


def test_leaderboard_fits_100_columns(results, unsafe_results):
    for item in (results, unsafe_results):
        assert get_max_width(render_leaderboard(item.read_snapshot(), Selection())) < 100


@pytest.mark.parametrize(
    ("study", "method", "expected"),
    [
        ("equal", "*", "tied with oak/plain/best"),
        ("one-seed", "*", "too few seeds to tell"),
        ("one-seed", "elm/*", "rank 2 of 2"),
        ("one-method", "*", "the only method; below chance"),
        ("gaps", "*", "the only complete method; 1 cell FAILED"),
        ("all-failed", "*", "no results; 2 cells FAILED"),
        ("planned", "*", "no results"),
        ("unlabelled", "*", "no labels, so not ranked; alert rate 20.00% to 30.00%"),
    ],
)
def test_summary_verdict(results, study, method, expected):
    assert [row[-1] for row in get_summary_rows(results, study, method)] == [expected]


def test_summary_names_best_method_of_each_board(results):
    rows = get_summary_rows(results, "study")
    means = results.sql(
        "SELECT method, printf('%.3f', avg(roc_auc)) AS mean FROM results WHERE study = 'study' "
        "AND scenario = 'fine-tune' AND budget = 100 GROUP BY ALL ORDER BY mean DESC LIMIT 1"
    )
    assert [row[0] for row in rows[:3]] == ["in", "cross, source-only", "cross, unlabelled-target"]
    assert rows[-1][:3] == ["fine-tune on 100 rows per class", *means.iloc[0]]
    assert re.fullmatch(r"tied with (oak|elm)/tuned/best; beats its control", rows[-1][3])


@pytest.mark.parametrize("width", [60, 99])
def test_summary_of_many_boards_is_bounded_and_counts_the_rest(unsafe_results, width):
    groups = unsafe_results.read_snapshot().groups
    many_groups = [
        replace(group, key=replace(group.key, scenario=f"{index} " + "long name " * index))
        for index, group in enumerate(groups * 20)
    ]
    text = render_run_summary(many_groups, Selection(), width)
    assert get_max_width(text) <= width and len(text.splitlines()) <= MAX_LINE_COUNT
    shown_count = len(re.findall(r" \d\.\d{3} ", text))
    assert shown_count and text.endswith(f"Not shown: {120 - shown_count} of 120 boards.\n")
