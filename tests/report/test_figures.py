"""Figures, checked against SQL over the same results."""

import io
import shutil
import subprocess
from collections import Counter
from itertools import permutations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from tanbench.report.figures import iterate_charts
from tanbench.report.plotting import (
    BACKGROUND,
    FOREGROUND,
    PALETTE,
    WARNING,
    add_legend,
    create_figure,
    format_label,
    get_series_style,
    to_pdf,
    to_svg,
)
from tanbench.report.selection import Selection
from tanbench.report.studies import create_studies
from tests.helpers.exports import UNSAFE_NAMES, ExportBuilder


def get_charts(results, study):
    snapshot = results.read_snapshot(study)
    (report_study,) = create_studies(snapshot, Selection(), snapshot.groups)
    return list(iterate_charts(report_study, include_seeds=True))


def draw_chart(results, study, kind):
    return next(chart for chart in get_charts(results, study) if chart.kind == kind).draw()


def get_svg_texts(figure):
    return [element.text for element in ElementTree.fromstring(to_svg(figure)).findall(".//{*}text")]


def query_means(results, value, where, by="classifier, scenario, adapter, budget"):
    query = f"SELECT avg({value}) AS mean FROM results WHERE study = 'study' AND {where} GROUP BY {by}"
    return sorted(results.sql(query)["mean"])


def get_points(figure):
    """Return the coordinates of the single-point lines of `figure`."""
    return np.array([line.get_xydata()[0] for line in figure.axes[0].lines if len(line.get_xdata()) == 1])


def test_study_with_four_scenarios_has_every_chart_kind(results):
    kinds = Counter(chart.kind for chart in get_charts(results, "study"))
    assert kinds == {
        "heat map": 2,
        "score changes": 1,
        "differences": 3,
        "mean budgets": 1,
        "budgets": 2,
        "scenarios": 4,
        "precision recall": 2,
        "ranks": 6,
        "seeds": 6,
    }
    assert get_charts(results, "unlabelled") == []


def test_scenario_chart_matches_sql_means(results):
    expected = query_means(
        results, "roc_auc", "target = 'east' AND adapter != 'aligned' AND coalesce(budget, 100) = 100"
    )
    assert sorted(get_points(draw_chart(results, "study", "scenarios"))[:, 0]) == pytest.approx(expected)


def test_precision_recall_chart_matches_sql_means(results):
    actual = get_points(draw_chart(results, "study", "precision recall"))
    where = (
        "source = 'east' AND target = 'west' AND (adapter = 'plain' OR adapter = 'tuned' AND budget = 100)"
    )
    assert sorted(actual[:, 0]) == pytest.approx(query_means(results, "recall", where))
    assert sorted(actual[:, 1]) == pytest.approx(query_means(results, '"precision"', where))


def test_budget_chart_matches_sql_means_and_dashes_controls(results):
    lines = {line.get_label(): line for line in draw_chart(results, "study", "budgets").axes[0].lines}
    for adapter, line_style in (("tuned", "-"), ("scratch", "--")):
        expected = query_means(results, "roc_auc", f"target = 'east' AND method = 'oak/{adapter}/best'")
        assert list(lines[f"oak/{adapter}"].get_ydata()) == pytest.approx(expected)
        assert lines[f"oak/{adapter}"].get_linestyle() == line_style


def test_heat_map_has_source_rows_and_in_domain_diagonal(results):
    figure = draw_chart(results, "study", "heat map")
    expected = results.sql(
        "SELECT avg(roc_auc) AS mean FROM results WHERE study = 'study' AND method = 'ash/plain/best' "
        "AND scenario IN ('in', 'cross') GROUP BY source, target ORDER BY source, target"
    )
    assert list(figure.axes[0].collections[0].get_array().ravel()[-4:]) == pytest.approx(
        list(expected["mean"])
    )
    assert get_svg_texts(figure).count("0.30▲") == 2


def test_incomplete_result_is_not_plotted(results):
    assert "n/a" in get_svg_texts(draw_chart(results, "gaps", "heat map"))
    assert not any("oak" in text for text in get_svg_texts(draw_chart(results, "gaps", "seeds")))


def test_undefined_precision_is_not_plotted_as_zero(tmp_path):
    export, pair = ExportBuilder(), [("east", "west")]
    export.add_cells("study", "cross", pair, {("oak", "plain"): 0.5}, precision=None, recall=0.0)
    export.add_cells("study", "fine-tune", pair, {("oak", "tuned"): 0.9}, budget=10)
    assert "no alerts" in get_svg_texts(
        draw_chart(export.merge_into_workspace(tmp_path), "study", "precision recall")
    )


def test_critical_differences_need_enough_tasks(results, tmp_path):
    figure = draw_chart(results, "study", "ranks")
    assert "2 tasks: too few tasks to tell" in get_svg_texts(figure) and not figure.axes[1].lines
    scores = {("oak", "plain"): 0.9, ("elm", "plain"): 0.9, ("ash", "plain"): 0.6}
    export = ExportBuilder().add_cells(
        "study", "cross", list(permutations("abcd", 2)), scores, seeds=2, noise=0
    )
    (bar,) = draw_chart(export.merge_into_workspace(tmp_path), "study", "ranks").axes[1].lines
    assert np.round(bar.get_ydata()).tolist() == [0, 1]


def test_figures_include_dataset_badges(results):
    assert "SYNTHETIC · assumed benign" in get_svg_texts(draw_chart(results, "one-method", "seeds"))
    assert "sampled data" in get_svg_texts(draw_chart(results, "study", "budgets"))


def test_figures_escape_names_and_are_reproducible():
    def draw_figure():
        with create_figure(4.8, 3) as figure:
            axes = figure.subplots()
            for index, name in enumerate([*UNSAFE_NAMES, PALETTE[0]]):
                axes.plot([0, 1], [0, index], label=format_label(name), **get_series_style(index))
            add_legend(figure, axes)
        return figure

    assert {*UNSAFE_NAMES[:3], PALETTE[0]} <= {text.strip() for text in get_svg_texts(draw_figure())}
    assert (to_svg(draw_figure()), to_pdf(draw_figure())) == (to_svg(draw_figure()), to_pdf(draw_figure()))


def test_formats_and_figures_coexist_in_one_directory(results, tmp_path):
    for format in ("markdown", "latex", "csv"):
        results.write_leaderboard(tmp_path, format=format, study="equal")
    assert {path.suffix for path in tmp_path.glob("leaderboard.*")} == {".md", ".tex", ".csv"}
    pdf_paths = list(tmp_path.glob("figures/*.pdf"))
    captions = (tmp_path / "figures/captions.md").read_text("utf-8")
    assert len(pdf_paths) == 2
    for path in pdf_paths:
        assert path.read_bytes().startswith(b"%PDF") and path.with_suffix(".svg").is_file()
        assert path.stem in captions


def test_svg_renders_in_librsvg_with_its_colours_on_a_dark_page():
    program = shutil.which("rsvg-convert") or pytest.skip("rendering an SVG needs rsvg-convert on PATH")
    with create_figure(3, 2, ["SYNTHETIC"]) as figure:
        axes = figure.subplots()
        for index in range(2):
            axes.plot([0, 1], [index, index], lw=4, **get_series_style(index))
    command = [program, "--background-color=black", "--zoom=3"]
    png = subprocess.run(command, input=to_svg(figure), capture_output=True, check=True).stdout
    pixels = imread(io.BytesIO(png))[..., :3]

    def compute_fraction(colour):
        return np.isclose(pixels, to_rgb(colour), atol=0.005).all(axis=-1).mean()

    assert compute_fraction(BACKGROUND) > 0.8 and compute_fraction("black") == 0
    assert all(compute_fraction(colour) > 0.01 for colour in PALETTE[:2])
    # The tick labels and the badge are text, which the renderer draws with its own fonts.
    assert compute_fraction(FOREGROUND) > 0 and compute_fraction(WARNING) > 0


def test_difference_chart_matches_sql_comparisons(results):
    expected = results.sql(
        "SELECT difference, verdict FROM ranking_comparisons WHERE study = 'study' AND metric = 'roc_auc' "
        "AND track = 'unlabelled-target' ORDER BY difference DESC"
    )
    figure = draw_chart(results, "study", "differences")
    assert get_points(figure)[:, 0].tolist() == pytest.approx(expected["difference"].tolist())
    assert [text for text in get_svg_texts(figure) if text in ("better", "worse")] == expected[
        "verdict"
    ].tolist()


def test_retraining_schedules_share_one_chart(tmp_path):
    export = ExportBuilder()
    for budget, method, score in ((None, ("oak", "plain"), 0.6), (10, ("oak", "tuned"), 0.9)):
        export.add_cells("study", "temporal", [("east", "east")], {method: score}, budget=budget, noise=0)
    lines = draw_chart(export.merge_into_workspace(tmp_path), "study", "periods").axes[0].lines
    assert {line.get_label(): line.get_ydata()[0] for line in lines} == pytest.approx(
        {"oak/plain/best": 0.6, "oak/tuned/best, 10 labels per class": 0.9}
    )


def test_mean_budget_chart_matches_sql_means(results):
    lines = {line.get_label(): line for line in draw_chart(results, "study", "mean budgets").axes[0].lines}
    assert list(lines["oak/tuned"].get_ydata()) == pytest.approx(
        query_means(results, "roc_auc", "method = 'oak/tuned/best'")
    )
    assert lines["all labels (in-domain)"].get_ydata()[0] == pytest.approx(
        query_means(results, "roc_auc", "scenario = 'in'")[-1]
    )


def test_score_change_chart_matches_sql_means(results):
    expected = query_means(results, "roc_auc", "scenario IN ('in', 'cross') AND adapter = 'plain'")
    assert sorted(get_points(draw_chart(results, "study", "score changes"))[:, 0]) == pytest.approx(expected)
