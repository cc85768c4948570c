"""The page in Chromium: offline, on a phone, and in print."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def opened(built):
    """The page, and every request, dialog and console message that it caused."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(), []
        for kind in ("request", "dialog", "console"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto((built[0] / "report.html").as_uri())
        yield page, events
        browser.close()


def test_it_loads_nothing_and_opens_with_the_note_and_the_answers(opened):
    page, events = opened
    assert events == [page.url]
    assert page.inner_text(".data-note").startswith('=<script>alert("x")</script>')
    assert page.locator("h2").first.inner_text() == "Did joining help?"
    assert [name.split()[0] for name in page.locator(".answer h3").all_inner_texts()] == [
        "north",
        "south",
        "west",
    ]


def test_ids_are_unique_and_links_lead_somewhere(opened):
    page, _ = opened
    ids = page.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
    links = page.eval_on_selector_all("a", "all => all.map(each => each.hash.slice(1))")
    assert len(ids) == len(set(ids))
    assert links and set(links) <= set(ids)


@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_overflows_and_figures_stay_legible(opened, width):
    page, _ = opened
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    scales = page.eval_on_selector_all(
        ".panels > svg",
        "all => all.map(svg => svg.getBoundingClientRect().width / svg.viewBox.baseVal.width)",
    )
    assert len(scales) > 20
    assert min(scales) > 0.75


def test_print_shows_the_folded_tables_whole(opened):
    page, _ = opened
    folded = page.locator("#table-confusion td").first
    assert not folded.evaluate("cell => cell.checkVisibility()")
    # The width of A4 less its margins.
    page.set_viewport_size({"width": 680, "height": 1000})
    page.emulate_media(media="print")
    shown = folded.evaluate("cell => cell.checkVisibility()")
    widest = page.eval_on_selector_all("table", "all => Math.max(...all.map(each => each.offsetWidth))")
    page.emulate_media(media="screen")
    assert shown
    assert widest <= 680
