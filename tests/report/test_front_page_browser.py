"""The front page's findings and links, from disk and over HTTP, at desktop and phone width."""

from contextlib import nullcontext

import pytest

from tests.helpers.browser import launch_chromium, open_checked_page, serve_directory

SOURCE_URL = 'https://example.org/a?b=1&c="2"'
#: Returns whether every image loads, and is at least 280 pixels wide.
IMAGE_SCRIPT = """async () => {
  await Promise.all([...document.images].map(img => (img.loading = "eager", img.decode())));
  return [...document.images].every(img => img.width >= 280);
}"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def published_directory(results, tmp_path_factory):
    """Holds a site in a subdirectory, as on GitHub Pages, with a docs page inside it."""
    directory = tmp_path_factory.mktemp("published")
    site = results.write_leaderboard(
        directory / "project", study=["study", "equal"], docs_url="docs/index.html", source_url=SOURCE_URL
    ).parent
    (site / "docs").mkdir()
    (site / "docs" / "index.html").write_text('<link rel="icon" href="data:,"><h1>Manual</h1>')
    return directory


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("uses_http", [False, True])
def test_findings_lead_to_evidence_and_header_to_docs(browser, published_directory, uses_http, width):
    server = (
        serve_directory(published_directory) if uses_http else nullcontext(f"{published_directory.as_uri()}/")
    )
    with server as url, open_checked_page(browser, url, viewport={"width": width, "height": 800}) as page:
        page.goto(f"{url}project/index.html")
        assert page.locator(".finding h2").all_text_contents() == [
            "What is lost on a new network?",
            "Does adaptation without labels help?",
            "How many labels are enough?",
        ]
        assert page.evaluate(IMAGE_SCRIPT) and page.locator(".finding img").count() == 3
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        answer_tops = [answer.bounding_box()["y"] for answer in page.locator(".finding .answer").all()]
        assert max(answer_tops[: 3 if width == 1280 else 1]) < 400
        assert page.locator("#main-board").bounding_box()["y"] < page.locator(".studies").bounding_box()["y"]
        assert page.get_by_role("link", name="Source", exact=True).get_attribute("href") == SOURCE_URL
        assert page.get_by_role("link", name="Submit results").count() == 0

        page.locator(".finding .evidence").nth(1).click()
        page.get_by_role("heading", level=1, name="New network, adapted without labels").wait_for()
        page.get_by_role("link", name="Docs", exact=True).click()
        page.get_by_role("heading", name="Manual").wait_for()
        assert page.url == f"{url}project/docs/index.html"
