"""The report in a browser: an adapted method, an unlabelled target and a failed panel."""

from pathlib import Path

import pytest

from tanbench.diagnostics import panel_builder, worker
from tanbench.diagnostics.html import ReportEntry, write_report
from tanbench.diagnostics.results import Diagnosis
from tests.helpers.browser import launch_chromium, open_checked_page, serve_directory

#: `test_run.py` covers these, which are slow.
OMITTED_PANELS = ("gap", "tsne", "umap", "shap", "lime", "reliability", "delta")
PLACEHOLDER_SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="422" height="288"/>'
PAGE_STATE_SCRIPT = """async () => {
  await Promise.all([...document.images].map(img => (img.loading = "eager", img.decode())));
  const links = [...document.querySelectorAll("a[href^='#']")];
  return {
    width: document.documentElement.scrollWidth,
    brokenLinks: links.filter(link => !document.getElementById(link.hash.slice(1))).map(link => link.hash),
    figureCount: document.querySelectorAll("figure").length,
    pdfLinkCount: document.querySelectorAll("figure a[href$='.pdf']").length,
    causeTop: document.querySelector("#cause").getBoundingClientRect().top,
  };
}"""


def build_failing_panel(_context, _builder):
    raise ValueError("<b>invalid</b> weights")


@pytest.fixture(scope="module")
def report_directory(create_context, tmp_path_factory):
    """A report on three cells. Only the adapted method's figures are rendered."""
    contexts = {
        "adapted": create_context("radio", "mlp/dann/r3"),
        "unlabelled": create_context("unlabelled"),
        "failed": create_context("shifted"),
    }
    entries = []
    for kind, context in contexts.items():
        overrides = {"permutation": build_failing_panel} if kind == "failed" else {}
        sections = {
            section: [
                (name, title, overrides.get(name, function))
                for name, title, function in steps
                if name not in OMITTED_PANELS
            ]
            for section, steps in worker.SECTIONS.items()
        }
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(worker, "SECTIONS", sections)
            patch.setattr(panel_builder, "to_pdf", lambda _: b"")
            if kind != "adapted":
                patch.setattr(panel_builder, "to_svg", lambda _: PLACEHOLDER_SVG)
            directory = tmp_path_factory.mktemp(kind)
            panels = worker.build_panels(context.diagnosis_target, (), directory)
        entries.append(ReportEntry(Diagnosis(context.diagnosis_target, directory, panels)))
    assert [len(entry.diagnosis.problems) for entry in entries] == [0, 0, 1]
    return write_report(entries, tmp_path_factory.mktemp("report")).parent


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module", params=["file-1280", "file-360", "http-1280", "http-360"])
def open_diagnosis(request, browser, report_directory):
    """Yield a function that follows the index page's link to a dataset pair, and checks the layout."""
    scheme, _, width = request.param.partition("-")
    with serve_directory(report_directory) as server_url:
        url = server_url if scheme == "http" else f"{report_directory.as_uri()}/"
        with open_checked_page(browser, url, viewport={"width": int(width), "height": 700}) as page:

            def open_page(dataset_pair):
                page.goto(f"{url}index.html")
                assert page.evaluate("document.documentElement.scrollWidth") <= int(width)
                card = page.locator(f"h2:has-text('{dataset_pair}') + .grid .card")
                summary = card.text_content()
                with page.expect_navigation():
                    card.locator("h3 a").dispatch_event("click")
                state = page.evaluate(PAGE_STATE_SCRIPT)
                assert state["width"] <= int(width) and state["causeTop"] < 500
                assert state["brokenLinks"] == [] and state["pdfLinkCount"] == state["figureCount"] > 0
                assert page.locator("#cause strong").first.text_content() in summary
                return page

            yield open_page


def test_adapted_method_opens_with_its_control_and_links_to_evidence(open_diagnosis):
    page = open_diagnosis("wired → radio")
    assert "mlp/dann/r3" in page.title()
    assert "for the control" in page.locator("#cause").text_content()
    assert "tanbench compare mlp/dann/r3 mlp/none/source-auc" in page.locator("#next-step").text_content()
    page.locator("#cause a[href='#ranking']").first.click()
    assert 0 <= round(page.locator("#ranking").bounding_box()["y"]) < 200
    assert page.locator("#epochs figure").count() == 3


def test_unlabelled_target_uses_no_labels_and_links_its_alerts(open_diagnosis, report_directory):
    page = open_diagnosis("origin → unlabelled")
    assert "no cause can be established" in page.locator("#cause").text_content()
    assert "uses target labels" not in page.locator("main").text_content()
    link = page.get_by_role("link", name="Download CSV")
    if page.url.startswith("http:"):
        with page.expect_download() as download:
            link.click()
        path = Path(download.value.path())
    else:
        path = Path.from_uri(link.evaluate("link => link.href"))
    assert path.read_bytes() == next(report_directory.glob("*/alerts.csv")).read_bytes()


def test_failed_panel_is_shown_first_and_never_cited(open_diagnosis):
    page = open_diagnosis("origin → shifted")
    assert (
        "Permutation importance: ValueError: <b>invalid</b> weights"
        in page.locator(".failure").text_content()
    )
    assert "failed" in page.locator("#permutation").text_content()
    assert page.locator("#conclusion a[href='#permutation']").count() == 0
    table = page.locator("#shift table").first
    table.locator("th button").last.click()
    p_values = [float(text.strip("<\n")) for text in table.locator("td:last-child").all_text_contents()[:-1]]
    assert len(set(p_values)) > 2 and p_values in (sorted(p_values), sorted(p_values, reverse=True))
