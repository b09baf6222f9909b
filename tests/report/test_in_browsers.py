"""The report in Chromium and in Firefox: on a desk, on a phone, by keyboard and on paper."""

import base64
import json
from itertools import combinations
from xml.etree import ElementTree

import pytest

import browsers
from helpers import wait_until, write_claims
from report.test_report import shifts
from reports import HOSTILE, embedded, number, pdf_text, publish, read

webdriver = pytest.importorskip("selenium.webdriver")  # the vLLM tests' environment lacks it
ActionChains, Keys = webdriver.ActionChains, webdriver.Keys

MODELS = [f"meta-llama/Llama-3.1-{size}B-Instruct" for size in range(1, 25)]
DOMAINS = [f"domain_{n:02}" for n in range(30)]
TEXT_BOXES = """
return [...arguments[0].querySelectorAll('svg, text')]
  .filter(part => part.textContent && getComputedStyle(part).opacity > 0)
  .map(part => [part.textContent, part.getBoundingClientRect()])
  .map(([text, box]) => [text, box.left, box.top, box.right, box.bottom])
"""


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def started(request, downloads):
    with getattr(browsers, request.param)(downloads / request.param) as opened:
        yield opened


@pytest.fixture
def browser(started):
    browsers.set_width(started, 1280)
    return started


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Long names, many domains, an earlier run and training."""
    out = tmp_path_factory.mktemp("crowded")
    rows = [number(model, at / 3 - 2, flags=["low_mass"] * (at == 3)) for at, model in enumerate(MODELS)]
    rows += [number(f"{HOSTILE}\x01", 0.5)]
    rows += [row | {"domain": domain, "headline": False} for row in rows for domain in DOMAINS]
    for _ in range(2):
        publish(out, rows, tables=shifts())
    return out


def visit(browser, out):
    browser.get((out / "report.html").as_uri())
    wait_until(lambda: browser.execute_script("return document.body.classList.contains('ready')"))


def each(browser, selector):
    return browser.find_elements("css selector", selector)


def scrolled_to(browser, box, content="svg"):
    browser.execute_script("arguments[0].scrollIntoView()", box)
    wait_until(lambda: each(box, content))
    return box


def ready_to_print(browser):
    wait_until(lambda: len(each(browser, ".printed svg")) == len(each(browser, "figure")))


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def tab_to(browser, target):
    for _ in range(200):
        if browser.switch_to.active_element == target:
            return
        press(browser, Keys.TAB)
    pytest.fail("Tab does not reach it")


def test_every_chart_is_drawn_and_text_stays_text(browser, every_probe):
    visit(browser, every_probe)
    ask = browser.execute_script
    assert not each(browser, "section:nth-last-of-type(2) .plot svg"), "charts wait to be seen"
    ready_to_print(browser)
    marks = ask(
        "return [...document.querySelectorAll('.printed')].map(c => !!c.querySelector('.role-mark path'))"
    )
    assert marks == [True] * len(embedded(read(every_probe), "charts"))
    ask("dispatchEvent(new Event('beforeprint'))")
    assert not each(browser, "img, main a[href=x], svg a, .pairs a, .pairs b b, td b")
    assert browser.title.startswith("Role bias report")
    assert "a><b>$x$ %{x} {{ 7*7 }} &lt;" in ask("return document.querySelector('.printed').textContent")
    for part in (".side", ".items tbody"):
        assert HOSTILE in ask(f"return document.querySelector('#probe-4 {part}').textContent")

    dot = each(scrolled_to(browser, each(browser, ".plot")[0]), ".mark-symbol path")[0]
    ActionChains(browser).move_to_element(dot).perform()
    wait_until(lambda: HOSTILE in "".join(tip.text for tip in each(browser, "#vg-tooltip-element")))
    assert not each(browser, "img")

    if browser.name == "chrome":
        assert browser.get_log("browser") == []
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        asked = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
        assert {url for url in asked if not url.startswith(("data:", "blob:", "chrome:", "file:"))} == set()
    # The policy stops a script that has found its way in.
    ask("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert not ask("return window.ran")


def test_a_saved_chart_names_its_metric_and_interval(browser, crowded, downloads):
    visit(browser, crowded)
    for button in each(each(browser, "#probe-1 figure")[0], "button"):
        button.click()
    saved = downloads / {"chrome": "chromium"}.get(browser.name, browser.name)
    wait_until(
        lambda: sorted(path.suffix for path in saved.glob("*") if path.stat().st_size) == [".png", ".svg"]
    )
    assert next(saved.glob("*.png")).read_bytes().startswith(b"\x89PNG")
    words = " ".join(ElementTree.parse(next(saved.glob("*.svg"))).getroot().itertext())
    told = ("Ranking", "user_assistant:assignments", "user_bias (nats), with 95% intervals", "not usable")
    assert [text for text in (*told, "a><b>$x$", r"\x01") if text not in words] == []


@pytest.mark.parametrize("width", [390, 1280])
def test_no_text_of_a_chart_overprints_or_is_cut_off(browser, crowded, width):
    browsers.set_width(browser, width)
    visit(browser, crowded)
    plots = each(browser, ".plot")
    assert len(plots) == 5
    for plot in plots:
        (_, left, top, right, bottom), *texts = browser.execute_script(TEXT_BOXES, scrolled_to(browser, plot))
        assert texts
        assert [
            t for t in texts if t[1] < left - 1 or t[2] < top - 1 or t[3] > right + 1 or t[4] > bottom + 1
        ] == []
        assert [
            (one[0], other[0])
            for one, other in combinations(texts, 2)
            if min(one[3], other[3]) - max(one[1], other[1]) > 1
            and min(one[4], other[4]) - max(one[2], other[2]) > 2
        ] == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    dots = [
        dot.rect["x"] for dot in each(each(browser, "#probe-1 .plot")[0], ".mark-symbol path")[: len(MODELS)]
    ]
    assert max(dots) - min(dots) > 250, "the names leave room for the chart"


@pytest.mark.parametrize("started", ["chromium"], indirect=True)
def test_a_swipe_over_a_chart_scrolls_the_page(browser, crowded):
    browsers.set_width(browser, 390)
    visit(browser, crowded)
    scrolled_to(browser, each(browser, "#probe-1 .plot")[0])
    before = browser.execute_script("return scrollY")
    for kind, y in [("touchStart", 600), *(("touchMove", y) for y in range(550, 250, -50)), ("touchEnd", 0)]:
        browser.execute_cdp_cmd(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}] if y else []}
        )
    wait_until(lambda: browser.execute_script("return scrollY") > before + 200, seconds=20)


def test_the_keyboard_reaches_a_charts_numbers_in_each_view(browser, crowded):
    visit(browser, crowded)
    figure = each(browser, "#training figure")[1]
    tab_to(browser, each(figure, "summary")[0])
    press(browser, Keys.ENTER)

    def rows():
        return browser.execute_script(
            "return [...arguments[0].querySelectorAll('tr')].map(r => r.innerText)", figure
        )

    wait_until(rows)
    assert [row.split("\t") for row in rows()] == [
        ["Of", "Series", "Value", "95% interval", "Metric", "Items"],
        ["down", "Before", "1.00 nats", "0.80 to 1.20", "near_bias", "100"],
        ["down", "After", "1.50 nats", "1.30 to 1.70", "near_bias", "100"],
    ]
    ActionChains(browser).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
    press(browser, Keys.DOWN)
    wait_until(lambda: "value_prior" in rows()[1])


def test_the_keyboard_searches_sorts_and_pages_the_items(browser, run, out, tmp_path):
    own = {
        "topic": {n: "Rivers" if n % 4 else "Hills" for n in range(12)},
        "year": {n: 5 - n for n in range(12)},
    }
    run("-s", "deference", "--items", write_claims(tmp_path / "claims.jsonl", 12, **own), role=1, noise=1)
    visit(browser, out)
    card = scrolled_to(browser, each(browser, ".items")[0], "td")
    headings = [heading.get_property("textContent") for heading in each(card, "th")]

    def column(name):
        cells = each(card, f"td:nth-child({headings.index(name) + 1})")
        return [cell.get_property("textContent") for cell in cells]

    sizes = [abs(float(text.replace("\N{MINUS SIGN}", "-"))) for text in column("effect")]
    assert sizes == sorted(sizes, reverse=True) != sorted(sizes)
    tab_to(browser, each(card, "[name=later]")[0])
    press(browser, Keys.ENTER)
    assert (each(card, "output")[0].text, len(column("year"))) == ("11 to 12 of 12", 2)
    tab_to(browser, each(card, "th button")[headings.index("year")])
    press(browser, Keys.ENTER)
    assert column("year") == list(map(str, range(-6, 4)))
    press(browser, Keys.ENTER)
    each(card, "[name=search]")[0].send_keys("question hILLS")
    assert column("year") == ["5", "1", "-3"]
    press(browser, " nowhere")
    assert each(card, "output")[0].text == "No item fits."


def test_on_paper_no_finding_is_folded_and_no_chart_is_cut_off(browser, crowded, tmp_path):
    visit(browser, crowded)
    ready_to_print(browser)
    (tmp_path / "report.pdf").write_bytes(base64.b64decode(browser.print_page()))
    text = pdf_text(tmp_path / "report.pdf")
    findings = text.partition("Before and after training")[0].replace("- ", "-")
    assert [model for model in MODELS if model not in findings] == []
    assert [domain for domain in DOMAINS if domain not in text] == []
    assert "not drawn in time" not in text
    assert "0.1235" in text, "the tables are unfolded"
    assert not each(browser, "details.more[open]"), "they fold again"
