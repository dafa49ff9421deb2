"""The pages, in Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from keras_transformers.plots.links import links_page

MARKUP = "</script><img src=x onerror=alert(1)><!-- \"'&amp;"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens some HTML, and fails the test at any request, dialog or error."""
    page, events, file = browser.new_page(offline=True), [], tmp_path / "page.html"
    page.on("request", lambda x: x.url.startswith((file.as_uri(), "data:")) or events.append(x.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda x: events.append(x))

    def show(html):
        file.write_text(html, "utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert events == []


def links(page):
    """(query, key) -> how strongly it is drawn."""
    script = "all => all.map(x => ['y1', 'y2', 'opacity'].map(name => +x.getAttribute(name)))"
    return {(y1 // 22, y2 // 22): x for y1, y2, x in page.locator("line").evaluate_all(script)}


def test_pointing_at_a_word_shows_its_links_in_the_chosen_layer_and_head(opened):
    random = np.random.default_rng(0)
    sizes = {"encoder": (4, 4), "decoder": (3, 3), "cross": (3, 4)}
    weights = {kind: random.uniform(0.1, 1, (2, 3, *size)) for kind, size in sizes.items()}
    source, target = ["▁a", "▁hat", "s", "<end>"], ["▁ein", "▁Hut", "<end>"]
    page = opened(links_page("a hats", "ein Hut", source, target, weights))
    expected = dict(np.ndenumerate(weights["encoder"][0].mean(axis=0)))
    assert links(page) == pytest.approx(expected, abs=0.003)

    for name, value in {"layer": "2", "head": "3", "kind": "cross"}.items():
        page.select_option(f"#{name}", value)
    assert page.locator("#keys li").all_inner_texts() == ["a", "hat", "·s", "<end>"]
    shown = dict(np.ndenumerate(np.sqrt(weights["cross"][1, 2])))
    page.locator("#queries").get_by_text("Hut").hover()
    assert links(page) == pytest.approx({at: shown[at] for at in shown if at[0] == 1}, abs=0.004)
    page.locator("#keys").get_by_text("·s").hover()
    assert links(page) == pytest.approx({at: shown[at] for at in shown if at[1] == 2}, abs=0.004)
    page.select_option("#kind", "decoder")
    page.locator("h1").hover()
    assert page.locator("#keys li").all_inner_texts() == ["<start>", "ein", "Hut"]
    assert len(links(page)) == 9


def test_markup_stays_text(opened):
    pieces, weights = [f"▁{MARKUP}"], {"cross": np.ones((1, 1, 1, 1))}
    page = opened(links_page(MARKUP, MARKUP, pieces, pieces, weights))
    assert page.locator("h1, h1 + p, li").all_inner_texts() == [MARKUP] * 4
    assert page.title() == MARKUP and page.locator("img").count() == 0


def test_a_translators_page_works_inside_a_notebook(opened, translator):
    sentence = "<b>one</b> two"
    frame = opened(translator.explain(sentence)._repr_html_()).frame_locator("iframe")
    assert frame.locator("h1").inner_text() == sentence
    frame.locator("#queries").get_by_text("two").hover()
    assert len({query for query, _ in links(frame)}) == 1


def test_a_runs_report_shows_its_pictures(opened, run_folder):
    page = opened((run_folder / "report.html").read_text("utf-8"))
    assert page.locator("img").evaluate_all("all => all.map(x => x.naturalWidth > 0)") == [True] * 4
    assert page.locator("svg polyline").count() == 6
