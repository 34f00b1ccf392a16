"""The fleet page, as Chromium shows it, for a kept report and for large made-up fleets."""

import re
import time
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import folder, report, stored

from tests.support import reports
from tests.support.browser import CHROMIUM, HEIGHT, PHONE, browser

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
LONG = "inference-bi100-rack12-slot{:03}.eastern-datacenter.production.example.internal"
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(chromium, tmp_path):
    yield lambda found, **options: chromium.open(folder.write(found, tmp_path).with_suffix(".html"), **options)
    assert chromium.complaints() == []


@pytest.fixture(scope="module")
def halted():
    """The fifth wave, from gpu-062, goes wrong."""
    return reports.large(100, failures=True)


def test_a_lab_run_shows_its_paths_timings_and_waves_and_loads_nothing_else(show):
    page = show(reports.kept())
    assert page.texts("h1") == ["2 of 2 nodes upgraded"]
    node2 = page.texts("#node-node2")[0]
    assert "Triton gave wrong results on this card, so the fallback serves." in node2
    assert "66.2 ms → 63.2 ms" in node2
    assert "wrong on 1" in page.texts(".probes")[0]
    assert page.texts("#longest .figure") == ["Gate"]  # 18 s on node1
    lefts = [box["left"] for box in page.boxes(".marks i")]
    assert (len(lefts), lefts) == (14, sorted(lefts))
    assert len(page.seen("Network.requestWillBeSent")) == 1
    page.js(OPEN_ALL)
    assert not re.search(r"\bcold\b|\bmany shapes|float64", page.texts("body")[0])
    assert page.js("document.querySelectorAll('body [title]').length") == 0


def test_an_opened_node_shows_all_about_it(show):
    page = show(reports.gated())
    page.click("#node-node2 > summary")
    panels = {text.partition("\n")[0]: " ".join(text.split()) for text in page.texts("#node-node2 .panel")}
    assert "speed failed It is 5 times slower." in panels["Gate"]
    assert "speed passed As before." in panels["Gate, after the rollback"]
    assert "triton_paged gave wrong results: off by up to 1.5e+09" in panels["Prefill"]
    assert "Rank 0 fallback blocks 8 calls of blocks." in panels["Long decodes"]
    assert "Probe longest 12 s Start the server 10.7 s" in panels["Steps"]
    assert panels["Patches"].count(" applied") == 10
    assert "3 calls, 1.5 s" in panels["Attention timers"]


def test_a_report_that_an_earlier_release_left_when_it_was_killed_says_so(show):
    page = show(stored.read(Path(__file__).parents[1] / "released/format1/probing/reports/latest.json"))
    assert page.texts("h1") == ["The rollout was interrupted: 1 of 1 node is out of service"]
    assert page.texts("code") == ["ansible-playbook bi100.fleet.site -i INVENTORY"]


def test_a_phone_tells_on_its_first_screen_what_happened_and_what_to_do(show, halted):
    page = show(halted, width=PHONE)
    assert page.texts("h1") == ["The rollout halted: 1 of 100 nodes is out of service"]
    assert page.texts(".step:first-of-type a") == ["gpu-062"]
    assert max(page.boxes(each)[0]["bottom"] for each in ("#search", ".command")) < HEIGHT
    page.click(".copy")
    page.call("Browser.grantPermissions", permissions=["clipboardReadWrite"])
    assert page.js("navigator.clipboard.readText()") == "ansible-playbook bi100.fleet.site -i fleet"


@pytest.mark.parametrize("width", [320, PHONE, 900, 1280])
def test_everything_is_readable_at_any_width_with_long_names(show, width):
    page = show(reports.large(100, failures=True, name=LONG), width=width)
    page.js(OPEN_ALL)
    assert page.js("document.documentElement.scrollWidth") <= width
    for selector in (".panel", ".marks", ".why", "code", ".rows p"):
        boxes = page.boxes(selector)
        assert min(box["width"] for box in boxes) > 170, selector
        assert max(box["right"] for box in boxes) <= width, selector
    assert max(box["height"] for box in page.boxes(".label")) < 30  # none is squeezed into two lines


def test_the_counts_add_up_and_the_slower_node_is_named(show, halted):
    page = show(halted)
    for card in page.texts("#totals .legend"):
        assert sum(map(int, re.findall(r"\d+", card))) == 100
    assert sum(int(text.split()[0]) for text in page.texts("#patches .group b")) == 100
    assert page.texts("#speed .figure")[0].endswith(" faster")
    assert page.texts("#speed a") == page.search("slower") == ["gpu-065"]
    assert page.texts("#node-gpu-065 .speed b")[0].endswith(" slower")


def test_fields_are_compared_whole_and_words_are_sought_everywhere(show, halted):
    page, nodes = show(halted), halted["nodes"]
    page.click("#all")
    on_triton = {name for name, node in nodes.items() if node["prefill"]["path"] == "triton"}
    assert set(page.search("triton")) == set(page.search("Path: TRITON")) == on_triton
    assert page.search("mixed upgraded") == ["gpu-064"]
    assert page.search("rolled back") == page.search("outcome:rolled_back") == ["gpu-063"]
    assert page.search("out of service") == ["gpu-062"]
    assert page.search("wave:1 patch:triton_tiles") == ["gpu-001"]
    assert (page.texts("#waves .item b"), page.texts(".step h3")) == (["Wave 1"], ["Partly upgraded · 67 nodes"])
    assert page.search("patch:triton") == []
    assert page.search("OutOfResources") == ["gpu-064"]
    assert page.js("document.getElementById('node-gpu-064').dataset.found") == "Found under Prefill"
    assert page.search("reboot card") == ["gpu-062"]
    assert [text.split("\n")[0] for text in page.texts("h2")] == ["What to do", "Nodes 1 of 100"]
    page.search("gpu-001")
    page.click("#waves a")
    assert page.texts(".node[open] > summary > b") == ["gpu-001"]


def test_the_keyboard_reaches_the_filters_the_nodes_and_a_node_that_is_not_listed(show, halted):
    page = show(halted)
    page.press("Tab")
    assert page.js("document.activeElement.id") == "search"
    page.js("document.querySelector('select[name=path]').focus()")
    page.press("ArrowDown")
    assert {text.split()[0] for text in page.texts(".why")} == {"fallback"}
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.press(key)
    assert page.texts(".node[open] > summary > b") == ["gpu-005"]
    page.press("/")
    assert page.js("[document.activeElement.id, document.activeElement.value]") == ["search", ""]
    page.click(".step a")
    assert page.js("document.activeElement.parentElement.id") == "node-gpu-062"
    assert "Loading model weights" in page.texts("#node-gpu-062 pre")[0]


def test_a_page_in_progress_that_is_not_rewritten_stops_claiming_so(show):
    half_way = reports.kept()
    half_way["nodes"]["node2"]["code"] = "interrupted"
    running = report.in_progress(half_way)
    assert show({**running, "finished": time.time()}).texts("h1") == ["The rollout is in progress: 1 of 2 nodes done"]
    page = show({**running, "finished": time.time() - 630})
    assert page.texts("h1") == ["The run was probably interrupted"]
    assert page.texts("#live")[0].startswith("No sign of life for 10 minutes.")


def test_text_stays_text_in_every_field(show, halted):
    text = """</title></style>"'><u id=x>&amp; {{ 1 }}"""

    def spoilt(value, key=""):
        if isinstance(value, dict):
            named = key in ("nodes", "patches", "installs", "timings", "calls")
            return {name + text * named: spoilt(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [spoilt(each, key) for each in value]
        return value + text if isinstance(value, str) and key not in ("step", "run") else value

    page = show(spoilt(halted))
    assert page.js("document.querySelectorAll('u, #x').length") == 0
    assert page.texts(".step a")[0] == f"gpu-062{text}"
    page.click(".step a")
    assert page.texts(".node[open] > summary > b") == [f"gpu-062{text}"]
