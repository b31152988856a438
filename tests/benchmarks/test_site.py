"""Building the site, and opening its largest page. TANBENCH_BENCH_CELLS sets the size."""

import os
from itertools import permutations

import pytest

from tests.helpers.browser import launch_chromium, open_checked_page
from tests.helpers.exports import ExportBuilder

CELLS = int(os.environ.get("TANBENCH_BENCH_CELLS", "100000"))
#: Studies, methods, tasks and seeds, for 100,000 cells; and which of the four grows with the size.
SHAPES = {
    "wide boards": ([14, 60, 12, 10], 0),
    "many methods": ([1, 5000, 4, 5], 1),
    "many tasks": ([1, 80, 250, 5], 2),
    "many boards": ([1000, 10, 2, 5], 0),
    "one seed": ([10, 100, 100, 1], 0),
}


@pytest.fixture(scope="module", params=SHAPES)
def results(request, tmp_path_factory):
    sizes, scaled_index = SHAPES[request.param]
    sizes = [
        max(1, round(n * CELLS / 100_000)) if index == scaled_index else n for index, n in enumerate(sizes)
    ]
    (studies, methods, tasks, seeds), export = sizes, ExportBuilder(blocks=20)
    pairs = sorted(permutations(range(60), 2), key=max)[:tasks]
    pairs = [(f"network-{a}", f"network-{b}") for a, b in pairs]
    expected_scores = {
        (f"classifier-{n // 10}", f"adapter-{n % 10}" if n % 10 else "plain"): 0.4 + 0.5 * (n * 0.618 % 1)
        for n in range(methods)
    }
    for study in range(studies):
        export.add_cells(f"study-{study}", "cross", pairs, expected_scores, seeds=seeds, noise=0.05)
    return export.merge_into_workspace(tmp_path_factory.mktemp("merged"))


def test_build_site(benchmark, results, cli):
    """Time the command in a subprocess, including start-up."""
    site = results.workspace.root.parent / "site"
    arguments = "leaderboard", "--workspace", results.workspace.root, "--out", site
    benchmark.pedantic(cli, arguments, rounds=1)
    benchmark.extra_info["bytes"] = sum(path.stat().st_size for path in site.rglob("*.*"))
    assert "classifier-" in (site / "index.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore::tanbench.report.site.limits.SiteLimitWarning")
def test_open_largest_page(benchmark, results):
    """Time loading, sorting and painting the largest ranking group's page."""
    site = results.workspace.root.parent / "site"
    if not site.is_dir():
        results.write_leaderboard(site)
    largest = max(site.glob("boards/*.html"), key=lambda path: path.stat().st_size)
    benchmark.extra_info["bytes"] = largest.stat().st_size
    with launch_chromium() as browser, open_checked_page(browser) as page:

        def load_and_sort():
            page.goto(largest.as_uri())
            page.evaluate("document.querySelector('.ranking th:nth-child(2)').click()")
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        benchmark.pedantic(load_and_sort, setup=lambda: page.goto("about:blank") and None, rounds=3)
        assert page.locator(".ranking th:nth-child(2)").first.get_attribute("aria-sort") == "ascending"
