"""The fleet page, as Chromium shows it, for a kept report and for large made-up fleets."""

import copy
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
    assert "speed passed As before." in panels["Gate, of the running release"]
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
    assert page.texts("h1") == ["The rollout halted: 1 of 100 nodes is out of service, and 12 can't be reached"]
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
    assert (page.texts("#waves .item b"), page.texts(".step h3")) == (["Wave 1"], [])
    assert page.search("patch:triton") == []
    assert page.search("OutOfResources") == ["gpu-064"]
    assert page.texts(".where") == ["Found under Prefill"]
    assert page.search("reboot card") == ["gpu-062"]
    assert [text.split("\n")[0] for text in page.texts("h2")] == ["Nodes 1 of 100", "What to do"]
    page.search("gpu-001")
    page.click("#waves a")
    assert page.texts(".node[open] > summary > b") == ["gpu-001"]


def test_a_node_that_is_sought_comes_first_and_opens(show, halted):
    mentioned = copy.deepcopy(halted)
    mentioned["nodes"]["gpu-064"]["notes"] = ["It agrees with the canary gpu-040."]
    page = show(mentioned)
    assert page.search("GPU-040") == page.texts(".node[open] > summary > b") == ["gpu-040"]
    assert (page.boxes(".node")[0]["top"] < HEIGHT / 2, page.texts("code")) == (True, [])
    page.press("Enter")
    assert page.js("document.activeElement.parentElement.id") == "node-gpu-040"
    assert page.search("gpu-062") and page.texts("code") == ["ansible-playbook bi100.fleet.site -i fleet"]
    assert (len(page.search("gpu-04")), page.texts(".node[open]")) == (10, [])
    page.search(" ")
    assert page.texts("h2")[0] == "What to do"


def test_the_pages_own_words_find_what_they_count(show, halted):
    page = show(halted)
    options = page.js("[...document.querySelectorAll('option:not([value=\"\"])')].map(option => option.text)")
    counts = dict(re.fullmatch(r"(.+) \((\d+)\)", option).groups() for option in options)
    counts |= {entry.partition(" ")[2]: entry.split()[0] for entry in page.texts("#totals .legend > span")}
    assert {"not checked", "Wave 5", "not reached", "triton_tiles"} <= counts.keys()
    counts |= {"wave 9": "0", "Prefill path: mixed": "1", "Triton failed while serving": "1"}
    for words, count in counts.items():
        page.search(words)
        assert page.texts("#found") == [f"Nodes that match: {count} of 100"], words
    assert (page.search("loading weights"), page.texts(".where")) == (
        ["gpu-062", "gpu-063"],
        ["Found under Message"] * 2,
    )


def test_a_filter_that_is_shown_after_back_is_applied(show, halted, tmp_path):
    page = show(halted)
    page.js("document.querySelector('select[name=path]').focus()")
    page.press("ArrowDown")
    filtered = page.texts("#shown")
    (elsewhere := tmp_path / "elsewhere.html").write_text("<p>Elsewhere")
    page.open(elsewhere).back()
    assert (page.js("document.querySelector('select[name=path]').value"), page.texts("#shown")) == (
        "fallback",
        filtered,
    )


def test_the_first_screen_says_what_was_not_proven(show):
    page = show(reports.with_gaps(), width=PHONE)
    assert page.boxes("#unproven")[0]["bottom"] < HEIGHT
    assert " ".join(page.texts("#unproven")[0].split()) == (
        "Not proven · 2 checks that the gate usually judges Nothing gave answers to compare with. "
        "baseline, survey · on node1 Not judged, as is usual in such a run: 1 check"
    )
    assert page.search("not proven") == ["node1"]
    labels = page.texts("#node-node1 .panel .label")
    assert labels[:4] == ["not proven", "not proven", "not configured", "not judged"]


def test_a_failed_node_is_not_passed_off_as_a_sound_one(show, halted):
    page = show(halted)
    upgraded = [node for node in halted["nodes"].values() if node["outcome"] == "upgraded"]
    assert f"median of {len(upgraded)} nodes" in page.texts("#speed")[0]
    assert page.texts("#node-gpu-063 .speed span") == ["of the restored release"]
    assert "out of memory" in page.texts("#node-gpu-063 .outcome")[0]
    assert all("Triton" in text for text in page.texts(".path"))
    marks = "[...document.querySelectorAll('.lane:has([href$=gpu-063]) i')].map(mark => mark.className)"
    assert page.js(marks)[-2:] == ["warn", "warn"] and "bad" in page.js(marks) and "good" not in page.js(marks)


def test_every_node_and_every_label_is_printed(show, halted):
    page = show(halted)
    assert len(page.texts(".node")) == 20
    page.call("Emulation.setEmulatedMedia", media="print")
    printed = len(page.texts(".node")), page.texts(".caption")[:2], page.texts("button")
    page.call("Emulation.setEmulatedMedia", media="")
    assert printed == (100, ["Try the connection", "Run again"], [])


def test_the_keyboard_reaches_the_filters_the_nodes_and_a_node_that_is_not_listed(show, halted):
    page = show(halted)
    page.press("Tab")
    assert page.js("document.activeElement.id") == "search"
    page.js("document.querySelector('select[name=path]').focus()")
    page.press("ArrowDown")
    assert {text.split()[0] for text in page.texts(".path")} == {"fallback"}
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
