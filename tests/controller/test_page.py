"""The fleet page, as Chromium shows it."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report

from tests.support import reports
from tests.support.browser import CHROMIUM, browser

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(chromium, tmp_path):
    def page(found, **options):
        chromium.open(report.write(found, tmp_path).with_suffix(".html"), **options)
        return chromium

    return page


def follow(page, link):
    click = f"document.querySelector({json.dumps(link)}).click()"
    page.js(f"new Promise(done => {{ addEventListener('hashchange', () => done()); {click} }})")


def test_a_lab_run_shows_its_paths_timings_and_waves_and_loads_nothing_else(show):
    page = show(reports.kept())
    assert page.texts("h2") == ["Nodes by patches", "Prefill paths", "Probe timings", "Waves"]
    node2 = page.texts("#node-node2")[0]
    assert all(text in node2 for text in ("fallback", "triton_release: wrong", "66.2 ms", "63.2 ms"))
    assert "1 wrong" in page.texts("#probes")[0]
    first, second = page.js("[...document.querySelectorAll('.marks')].map(m => [...m.children].map(i => i.offsetLeft))")
    assert len(first) == 7
    assert first + second == sorted(first + second)
    assert len(page.seen("Network.requestWillBeSent")) == 1
    assert page.seen("Log.entryAdded") + page.seen("Runtime.exceptionThrown") == []


def test_a_node_opens_to_its_decode_ranks_its_checks_and_its_timers(show):
    page = show(reports.gated())
    page.js("document.querySelector('#node-node2 > summary').click()")
    node2 = page.texts("#node-node2")[0]
    assert all(text in node2 for text in ("blocks 8", "1 failed", "5 times slower", "As before", "3 calls"))


def test_500_nodes_lead_with_their_trouble_and_fit_a_few_screens(show):
    page = show(reports.large(500, failures=True))
    assert page.texts("h1") == ["14 of 500 nodes need attention"]
    alerts = page.texts("main > section:first-child .alert")
    assert len(alerts) == 4  # twelve unreachable nodes share one
    assert "out of service" in alerts[0]
    assert page.texts("#patches td > b") == ["401 nodes", "99 nodes"]
    assert page.js("document.documentElement.scrollHeight") < 3 * 800
    assert page.js("document.documentElement.scrollWidth") <= 1280

    page.js("document.getElementById('filter').focus()")
    page.call("Input.insertText", text="MIXED upgraded")
    assert page.texts(".node > summary > b") == ["gpu-304"]
    page.js("document.querySelector('#node-gpu-304 > summary').click()")
    assert "error (while serving)" in page.texts("#node-gpu-304 table:first-of-type tbody tr")[2]

    follow(page, ".alert a")  # to a node that the filter hides
    assert "Loading model weights" in page.texts("#node-gpu-302 pre")[0]


def test_a_phone_scrolls_the_tables_and_not_the_page(show):
    assert show(reports.large(100, failures=True), width=390).js("document.documentElement.scrollWidth") <= 390


def test_text_stays_text_in_every_field(show):
    text = """</title></style>"'><u id=x>&amp; {{ 1 }}"""

    def spoilt(value, key=""):
        if isinstance(value, dict):
            named = key in ("nodes", "patches", "installs", "timings", "calls")
            return {name + text * named: spoilt(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [spoilt(each, key) for each in value]
        return value + text if isinstance(value, str) and key not in ("step", "run") else value

    page = show(spoilt(reports.large(100, failures=True)))
    assert page.js("document.querySelectorAll('u, #x').length") == 0
    assert page.texts(".alert a")[0] == f"gpu-062{text}"
    follow(page, ".alert a")
    assert page.texts(".node[open] > summary > b") == [f"gpu-062{text}"]
