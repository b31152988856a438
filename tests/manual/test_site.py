import re
import runpy
import tomllib
from pathlib import Path

import pytest

from tests.helpers.browser import launch_chromium, open_checked_page, serve_directory

ROOT = Path(__file__).parents[2]
BUILDER = runpy.run_path(ROOT / "docs/site/build.py")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("zensical")
    BUILDER["build_site"](directory := tmp_path_factory.mktemp("manual"))
    return directory


def test_navigation_lists_every_page():
    configuration = tomllib.loads((ROOT / "docs/site/zensical.toml").read_text())
    listed_pages = set(re.findall(r"[\w/-]+\.md", str(configuration["project"]["nav"])))
    pages = {str(path.relative_to(ROOT / "docs")) for path in ROOT.glob("docs/**/*.md")}
    assert pages <= listed_pages


@pytest.mark.parametrize(
    ("page", "expected_text"),
    [
        ("reference/tanbench.html", 'id="tanbench.Results.compare"'),
        ("reference/api.html", "Files or directories that its code reads"),  # A `#:` comment.
        ("reference/neural.html", 'id="tanbench.neural.torch_classifier"'),
        ("reference/readers.html", 'id="tanbench.readers.read_tables"'),
        ("plugins.html", 'href="repository/plugins/example.html"'),
        ("repository/plugins/example/suite.toml.html", "synthetic-flows"),
    ],
)
def test_page_contains_expected_text(site, page, expected_text):
    assert expected_text in (site / page).read_text("utf-8")


def test_search_works_without_third_party_requests(site):
    with (
        launch_chromium() as browser,
        serve_directory(site.parent) as url,
        open_checked_page(browser, url) as page,
    ):
        page.goto(f"{url}{site.name}/scoring.html")
        page.locator(".md-search__button").click()
        page.get_by_placeholder("Search").fill("jackknife")
        page.locator("a[href*='statistics.html'][href*='jackknife']").first.click()
        page.wait_for_url("**/statistics.html*")


def test_links_are_rewritten_outside_code_only(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("[page](docs/page.md#title)")
    (tmp_path / "model.py").write_text("functions[0](missing)\n")
    (tmp_path / "docs/page.md").write_text("`a[0](b)` [`model`](../model.py) [home](../README.md)")
    BUILDER["collect_pages"](tmp_path, output_directory := tmp_path / "output")
    assert (output_directory / "index.md").read_text() == "[page](page.md#title)"
    expected_page = "`a[0](b)` [`model`](repository/model.py.md) [home](index.md)"
    assert (output_directory / "page.md").read_text() == expected_page
    assert "functions[0](missing)" in (output_directory / "repository/model.py.md").read_text()


@pytest.mark.parametrize(
    ("link", "message"), [("missing.md", r"'missing\.md' does not exist"), ("#missing", "zensical failed")]
)
def test_broken_link_fails_build(tmp_path, capfd, link, message):
    pytest.importorskip("zensical")
    (tmp_path / "README.md").write_text(f"# Title\n\n[link]({link})\n")
    with pytest.raises(SystemExit, match=message):
        BUILDER["build_site"](tmp_path / "site", tmp_path)
    assert not link.startswith("#") or "anchor does not exist" in "".join(capfd.readouterr())


def test_citation_matches_package_metadata():
    citation = pytest.importorskip("yaml").safe_load((ROOT / "CITATION.cff").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert [citation[key] for key in ("title", "version", "license")] == [
        project[key] for key in ("name", "version", "license")
    ]
