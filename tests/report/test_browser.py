"""The page in Chromium: offline, on a phone, and in print."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import expit

from evaluation.synthetic_scores import make_study, scores_from
from ocufed.report.run import open_run
from ocufed.report.sections.curves import calibration_section
from report.synthetic_run import write_run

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
    assert page.locator("h2").all_inner_texts()[:3] == [
        "Which model should I use?",
        "Did joining help?",
        "Abstract",
    ]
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


def test_a_card_explains_itself(opened):
    card = " ".join(opened[0].inner_text("#site-north").split())
    assert re.search(r"\+0\.\d+ gain in AUC .* both adjusted because 2 pairs", card)
    assert "Cases found (sensitivity)" in card and "fold-0.safetensors" in card
    assert "0.5 is guessing, and 1 is perfect" in opened[0].inner_text(".recommended")


@pytest.mark.parametrize(("width", "height"), [(390, 664), (1366, 625)])
def test_the_first_screen_has_the_file_and_its_figures_at_the_unseen_hospital(opened, width, height):
    page, _ = opened
    page.set_viewport_size({"width": width, "height": height})
    assert page.inner_text(".recommended .file code") == "models/fedavg/fold-0.safetensors"
    row = page.locator(".recommended tr:has(td)").first
    assert row.locator("th").inner_text() == "west"
    specificity = row.locator("td").nth(2).bounding_box()
    assert (
        specificity["x"] + specificity["width"] <= width
        and specificity["y"] + specificity["height"] <= height
    )


def test_on_a_phone_every_sites_answer_is_listed_before_the_cards(opened):
    page, _ = opened
    page.set_viewport_size({"width": 390, "height": 600})
    for site in ("north", "south", "west"):
        link = page.locator(".glance a", has_text=site)
        assert 0 < link.bounding_box()["y"] < page.locator("#site-north").bounding_box()["y"]
        assert page.inner_text(f"#site-{site} .verdict") in link.locator("..").inner_text()


def test_only_a_table_that_is_too_wide_says_to_scroll(opened):
    page, _ = opened
    seen = set()
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        tables = page.eval_on_selector_all(
            "div.table .scroll",
            "a => a.map(e => [e.scrollWidth > e.clientWidth + 2, e.children[0].caption.offsetHeight > 9])",
        )
        seen |= set(map(tuple, tables))
    assert seen == {(True, True), (False, False)}


def test_no_label_is_clipped_where_the_disease_is_rare(opened, tmp_path):
    study = make_study(sites=["north"], external=[], arms={"fedavg": {"strategy": "fedavg"}})
    truth = np.arange(4000) < 40
    score = expit(np.random.default_rng(0).normal(size=4000) + 3 * truth - 4)
    run = open_run(write_run(tmp_path, study, {"north": scores_from(truth, {"fedavg/global": score})}))
    (svg,) = calibration_section(run).blocks[-1].strips[0].drawn.svgs
    page = opened[0].context.browser.new_page()
    page.set_content(svg)
    assert page.get_by_text("Net benefit").bounding_box()["x"] >= page.locator("svg").bounding_box()["x"]


def test_local_models_differ_where_they_share_a_panel(opened):
    keys = opened[0].locator("#figure-roc .key li")
    lines = {key.inner_text(): key.locator("line").get_attribute("stroke") for key in keys.all()}
    assert {"local (north)", "local (south)"} < set(lines)
    assert list(lines.values()).count(lines["local (north)"]) == 1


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
