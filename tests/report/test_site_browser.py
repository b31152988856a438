"""The site in a browser."""

import csv
import re
from contextlib import ExitStack
from itertools import permutations
from urllib.parse import unquote, urlparse

import pytest

from tanbench.report.html import HtmlReport, get_environment
from tanbench.report.tables import Table, escape_formula
from tests.helpers.browser import launch_chromium, open_checked_page, serve_directory
from tests.helpers.exports import UNSAFE_NAMES, ExportBuilder

ROW_SELECTOR = "section:visible .ranking tbody tr:visible"
MOBILE_VIEWPORT = {"width": 360, "height": 700}
#: A window of 1280 px, less its scroll bar.
DESKTOP_VIEWPORT = {"width": 1265, "height": 800}
BOARD_GLOB = "boards/study-cross-unlabelled-target-*"
#: Scrolls each table to its right edge, and reports whether its first row's name is then in view.
SCROLL_LAYOUT_SCRIPT = """containers => containers.map(container => {
  container.scrollLeft = container.scrollWidth;
  const name = container.querySelector("tbody .name") ?? container.querySelector("td");
  const [inner, outer] = [name, container].map(element => element.getBoundingClientRect());
  return {
    fits: container.scrollWidth <= container.clientWidth,
    isNameVisible: inner.left >= outer.left && inner.right <= outer.right,
  };
})"""
#: Decodes every image, then reads all that the crawl checks in a single call to the browser.
PAGE_STATE_SCRIPT = """async () => {
  await Promise.all([...document.images].map(img => (img.loading = "eager", img.decode())));
  return {
    width: document.documentElement.scrollWidth,
    links: [...document.links].map(link => link.href),
    background: getComputedStyle(document.body).backgroundColor,
    hasErrorHandler: document.querySelector("[onerror]") !== null,
    text: document.querySelector("main").textContent,
  };
}"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_checked_page(browser) as page:
        yield page


@pytest.fixture(scope="module")
def wide_site(tmp_path_factory):
    """One board with long names, 42 tasks, and attack families."""
    pairs = list(permutations([f"nf-cse-cic-ids201{number}" for number in range(7)], 2))
    scores = {
        ("flow-transformer", "per-domain-scaling"): 0.8,
        ("oak", "aligned"): 0.7,
        ("elm", "aligned"): 0.6,
    }
    families = [
        {"family": "DoS", "support": 40, "caught": 30},
        {"family": "=Scan", "support": 10, "caught": 1},
    ]
    directory = tmp_path_factory.mktemp("wide")
    export = ExportBuilder().add_cells("wide", "cross", pairs, scores, seeds=2, families=families, regret=0.1)
    return export.merge_into_workspace(directory).write_leaderboard(directory / "site").parent


@pytest.fixture(params=["disk-phone", "disk-desktop", "http-phone", "http-desktop"])
def open_site_page(request, browser):
    """Return a function that opens a site's page, from disk or over HTTP, at desktop or phone width."""
    viewport = DESKTOP_VIEWPORT if request.param.endswith("desktop") else MOBILE_VIEWPORT
    with ExitStack() as stack:

        def open_page(site, pattern):
            is_served = request.param.startswith("http")
            root_url = stack.enter_context(serve_directory(site)) if is_served else f"{site.as_uri()}/"
            page = stack.enter_context(open_checked_page(browser, root_url, viewport=viewport))
            (path,) = site.glob(pattern)
            page.goto(root_url + path.relative_to(site).as_posix())
            return page

        yield open_page


@pytest.fixture
def board(open_site_page, site):
    return open_site_page(site, BOARD_GLOB)


def visit_page(page, site, pattern):
    (path,) = site.glob(pattern)
    page.goto(path.as_uri())


def get_method_names(page):
    return page.locator(f"{ROW_SELECTOR} .name").all_text_contents()


def get_column_texts(page, heading):
    headings = [text.strip() for text in page.locator("section:visible .ranking th").all_text_contents()]
    cells = page.locator(f"{ROW_SELECTOR} td:nth-child({headings.index(heading) + 1})")
    return [text.strip() for text in cells.all_text_contents()]


def test_study_page_shows_leader_ties_and_score_change(page, site, results):
    visit_page(page, site, "studies/study-*")
    study = page.locator("main")
    means = results.sql(
        "SELECT avg(roc_auc) FILTER (scenario = 'in'), avg(roc_auc) FILTER (scenario = 'cross') "
        "FROM results WHERE study = 'study' AND method = 'ash/plain/best'"
    )
    in_domain, cross_domain = means.iloc[0]
    row = study.locator(".score-changes tr", has_text="ash/plain/best").inner_text()
    assert row.split()[1:] == [
        f"{in_domain:.3f}",
        "▲",
        f"{cross_domain:.3f}",
        f"{cross_domain - in_domain:+.3f}",
    ]
    leader = study.locator(".leader", has_text="New network, no target data").inner_text()
    assert all(text in leader for text in ("oak/plain/best", "elm/plain/best", "Tied with 1 other"))
    assert "ash" not in leader


@pytest.mark.parametrize("metric", ["roc_auc", "fpr", "mcc"])
def test_ranking_matches_python_api(page, site, results, metric):
    visit_page(page, site, BOARD_GLOB)
    page.select_option("#metric", metric)
    expected = results.leaderboard(study="study", metric=metric).query("track == 'unlabelled-target'")
    assert get_method_names(page) == list(expected.method)
    assert page.locator(f"{ROW_SELECTOR} td:nth-child(3)").all_text_contents() == [
        f"{record.mean:.3f} ± {record.std:.3f} {record.low:.3f} to {record.high:.3f}"
        for record in expected.itertuples()
    ]
    assert get_column_texts(page, "Tie") == list(expected.tie_groups)
    page.reload()
    assert page.locator("[data-metric]:visible").get_attribute("data-metric") == metric


def test_verdicts_match_comparison_views(page, site, results):
    visit_page(page, site, BOARD_GLOB)
    texts = page.locator(f"{ROW_SELECTOR} summary").all_text_contents()
    assert sum(bool(re.fullmatch(r"worse -0\.\d{3} vs \w+/plain/best", text)) for text in texts) == 3
    page.locator(".control-tests summary:visible").click()
    rows = [text.split("\t") for text in page.locator("details[open] tbody tr").all_inner_texts()]
    expected = results.sql(
        "FROM (SELECT *, source || ' → ' || target AS task FROM comparisons UNION ALL BY NAME "
        "SELECT *, 'mean over tasks' AS task FROM ranking_comparisons) "
        "WHERE track = 'unlabelled-target' AND metric = 'roc_auc'"
    )
    assert sorted((row[0], row[2], row[5], row[6], row[7].strip()) for row in rows) == sorted(
        (
            record.method,
            record.task,
            f"{record.p_holm:.3g}",
            record.verdict,
            "0.0312",
        )
        for record in expected.itertuples()
    )


def test_method_with_failed_cell_is_unranked_and_sorted_last(page, site):
    visit_page(page, site, "boards/gaps-*")
    assert (get_column_texts(page, "#"), get_column_texts(page, "Coverage")) == (["1", ""], ["100%", "83%"])
    assert "1 failed" in get_column_texts(page, "Method")[1]
    for heading in ("#", "#", "ROC-AUC", "ROC-AUC"):
        click_heading(page, heading)
        assert get_method_names(page) == ["elm/plain/best", "oak/plain/best"]


def test_first_ranking_is_visible_without_javascript(browser, site):
    with open_checked_page(browser, java_script_enabled=False) as page:
        visit_page(page, site, "boards/study-in-*")
        assert len(get_method_names(page)) == 3


def click_heading(page, name, table=".ranking"):
    page.locator(f"{table}:visible").get_by_role("button", name=name).click()


def read_board_state(page):
    return page.input_value("#metric"), page.input_value("#filter"), get_method_names(page)


def download_table(page, table):
    with page.expect_download() as download:
        page.locator(f".scroll:has({table}:visible) + .download").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return download.value.suggested_filename, list(csv.DictReader(file))


def read_pair_rows(page):
    page.wait_for_selector("#head-to-head[aria-busy=false]")
    return page.locator(".pair tr:has(td)").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent).filter(Boolean))"
    )


def test_first_click_sorts_best_first(board, results):
    ranked = get_method_names(board)
    click_heading(board, "Method")
    assert get_method_names(board) == sorted(ranked) != ranked
    click_heading(board, "FPR")
    fprs = list(map(float, get_column_texts(board, "FPR")))
    assert fprs == sorted(fprs) and len(set(fprs)) > 2
    click_heading(board, "ROC-AUC")
    assert get_method_names(board) == ranked
    board.locator(".ranking:visible").get_by_role("button", name="ROC-AUC").press("Enter")
    assert get_method_names(board) == ranked[::-1]
    click_heading(board, "ROC-AUC")
    board.select_option("#metric", "fpr")
    expected = results.leaderboard(study="study", metric="fpr").query("track == 'unlabelled-target'")
    assert get_method_names(board) == list(expected.method)


def test_link_and_back_button_restore_metric_filter_and_sort(board):
    states = [read_board_state(board)]
    board.select_option("#metric", "mcc")
    states.append(read_board_state(board))
    board.locator("#filter").press_sequentially("ASH chan")
    states.append(read_board_state(board))
    assert states[-1] == ("mcc", "ASH chan", ["ash/plain/best", "ash/aligned/best"])
    assert board.inner_text("#matches") == "2 of 6"
    assert board.locator(".tasks .name:visible").all_text_contents() == states[-1][2]
    click_heading(board, "Method")
    sorted_state = read_board_state(board)
    assert sorted_state[2] == states[-1][2][::-1]
    board.locator(f"{ROW_SELECTOR} .name").first.click()
    board.wait_for_url("**/methods/*")
    board.go_back()
    assert read_board_state(board) == sorted_state
    url = board.url
    for expected in reversed(states):
        board.go_back()
        assert read_board_state(board) == expected
    board.goto(url)
    assert read_board_state(board) == sorted_state


def test_fragment_selects_metric(page, site):
    (path,) = site.glob(BOARD_GLOB)
    page.goto(f"{path.as_uri()}#mcc")
    assert page.locator("[data-metric]:visible").get_attribute("data-metric") == "mcc"


def test_row_details_pair_link_and_reproduce_command(board):
    board.select_option("#reproduce-method", "elm/aligned/best")
    assert board.inner_text("#reproduce pre").count("--method elm/aligned/best") == 2
    row = board.locator(ROW_SELECTOR).last
    assert [row.locator(f".{name}:visible").count() for name in ("verdict", "flag")] == [1, 1]
    assert "worse on 2 of 2 tasks" not in row.inner_text()
    row.locator("summary").click()
    assert "worse on 2 of 2 tasks" in row.inner_text()
    row.locator(".pair-link").click()
    assert read_pair_rows(board)[-1][-1] == "better"
    assert board.inner_text("#head-to-head .lead").startswith(
        "ash/plain/best against ash/aligned/best: better"
    )


def test_head_to_head_matches_compare(board, results):
    names = "oak/aligned/best", "ash/plain/best"
    board.select_option("#metric", "fpr")
    for select, name in zip("ba", names, strict=True):
        board.select_option(f"select[name={select}]", name)
    expected = results.compare(*names, study="study", metric="fpr")
    rows = read_pair_rows(board)
    assert rows[:-1] == [
        [
            f"{record.source} → {record.target}",
            f"{record.mean_a:.3f}",
            f"{record.mean_b:.3f}",
            f"{record.difference:+.4f}",
            f"{record.low:+.4f} to {record.high:+.4f}",
            f"{record.p_holm:.3g}",
            record.verdict,
        ]
        for record in expected.itertuples()
    ]
    assert (rows[-1][3], rows[-1][-1]) == (f"{expected.board_difference[0]:+.4f}", expected.board_verdict[0])
    assert (
        board.inner_text("#head-to-head pre")
        == f"tanbench compare {' '.join(names)} --study study --metric fpr"
    )
    board.select_option("select[name=a]", names[0])
    assert board.inner_text("#head-to-head .lead") == "Choose two different methods."
    board.go_back()
    assert read_pair_rows(board) == rows


def test_csv_has_filtered_rows_and_separate_numbers(board, results):
    board.fill("#filter", "plain")
    assert board.inner_text("#matches") == "3 of 6"
    board.fill("#filter", "oak")
    file_name, records = download_table(board, ".ranking")
    expected = results.leaderboard(study="study", metric="roc_auc").query(
        "track == 'unlabelled-target' and method.str.startswith('oak')"
    )
    columns = ("Stored name", "ROC-AUC", "ROC-AUC (SD)", "95% interval (low)", "95% interval (high)", "Tie")
    assert file_name.endswith("-roc-auc.csv")
    assert [[record[column] for column in columns] for record in records] == [
        [row.method, *(f"{value:.3f}" for value in (row.mean, row.std, row.low, row.high)), row.tie_groups]
        for row in expected.itertuples()
    ]


def test_wide_board_fits_desktop_and_keeps_method_in_view_on_phone(open_site_page, wide_site):
    page = open_site_page(wide_site, "boards/*")
    read_pair_rows(page)
    assert get_method_names(page)[0] == "flow-transformer/per-domain-scaling/best"
    layouts = page.locator(".scroll:visible").evaluate_all(SCROLL_LAYOUT_SCRIPT)
    assert [layout["isNameVisible"] for layout in layouts] == [True] * 4
    # Only the head-to-head table, the third, also fits a phone.
    is_desktop = page.viewport_size == DESKTOP_VIEWPORT
    assert [layout["fits"] for layout in layouts] == [is_desktop, is_desktop, True, is_desktop]
    _, records = download_table(page, ".families")
    assert [(record["DoS"], record["'=Scan"]) for record in records] == [("0.750", "0.100")] * 3
    _, records = download_table(page, ".tasks")
    assert len(records[0]) == 1 + 42
    assert all(re.fullmatch(r"0\.\d{3}", text) for text in list(records[0].values())[1:])


def test_report_table_sorts_bounds_and_escapes_formulas(page, tmp_path):
    names = [*UNSAFE_NAMES, "+cmd|x", "@SUM(A1)", "-2+3", 'a,"b";=1']
    p_values = ["0.5", "<1e-300", "n/a", "1e-300", "3e-12", "1", "0.02", "0"]
    fractions = ["under 0.1%", "0%", "0.1%", "100%", "over 99.9%", "99.9%", "9%", "-1,200%"]
    rows = list(zip(names, p_values, fractions, "31425768", strict=True))
    report, table = HtmlReport(), Table("", ["Name", "p", "Rows", "Size"], rows, ascending_columns=["Size"])
    template = get_environment().from_string(
        '{% extends "base.html" %}{% import "components.html" as components with context %}'
        "{% block main %}{{ components.table(table) }}{% endblock %}"
    )
    report.files["index.html"] = template.render(root="", title="Report", table=table).encode()
    report.write(tmp_path, "test")
    visit_page(page, tmp_path, "index.html")
    _, records = download_table(page, "table")
    assert [record["Name"] for record in records] == list(map(escape_formula, names))
    assert records[-1]["Rows"] == "-1200%"
    for column, heading, expected in (
        (2, "p", ["0", "<1e-300", "1e-300", "3e-12", "0.02", "0.5", "1", "n/a"]),
        (3, "Rows", ["100%", "over 99.9%", "99.9%", "9%", "0.1%", "under 0.1%", "0%", "-1,200%"]),
        (4, "Size", list("12345678")),
    ):
        click_heading(page, heading, "table")
        assert page.locator(f"td:nth-child({column})").all_inner_texts() == expected


def crawl_site(page, site):
    """Return the state of every page. Assert that each is reachable from the index and fits the viewport."""
    pending_urls, states = [(site / "index.html").as_uri()], {}
    while pending_urls:
        if (url := pending_urls.pop()) not in states:
            page.goto(url)
            state = states[url] = page.evaluate(PAGE_STATE_SCRIPT)
            assert state["width"] <= MOBILE_VIEWPORT["width"], url
            assert {urlparse(link).scheme for link in state["links"]} <= {"file", "https"}
            pending_urls += [
                link for link in state["links"] if link.startswith("file:") and link.endswith(".html")
            ]
    assert {unquote(url) for url in states} == {unquote(path.as_uri()) for path in site.rglob("*.html")}
    return list(states.values())


def test_pages_load_in_mobile_viewport_with_dark_theme(browser, site):
    with open_checked_page(browser, viewport=MOBILE_VIEWPORT, color_scheme="dark") as page:
        assert {state["background"] for state in crawl_site(page, site)} == {"rgb(16, 20, 26)"}


def test_unsafe_names_are_escaped(browser, unsafe_site):
    with open_checked_page(browser, viewport=MOBILE_VIEWPORT) as page:
        states = crawl_site(page, unsafe_site)
    assert not any(state["hasErrorHandler"] for state in states)
    text = "".join(state["text"] for state in states)
    assert all(name in text for name in (*UNSAFE_NAMES, "javascript:alert(1)"))
