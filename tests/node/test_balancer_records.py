"""Which balancers the settings name, their states as one record, and the edit of nginx's file."""

from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers import instances, states, upstreams
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.addresses import Endpoint
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.base import BalancerStatus
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal


def named(**given):
    return [str(each) for each in instances.named({"haproxy_host": "lb", "nginx_host": "lb", **given}.get)]


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ({}, []),
        ({"haproxy_socket": "[::1]:9"}, ["haproxy lb [::1]:9"]),
        ({"haproxy_socket": "/s", "haproxy_host": "a, b,a"}, ["haproxy a /s", "haproxy b /s"]),
        ({"haproxy_socket": ["/s", "/t"]}, ["haproxy lb /s", "haproxy lb /t"]),
        ({"haproxy_socket": ["/s", "/t"], "haproxy_host": ["a", "b"]}, ["haproxy a /s", "haproxy b /t"]),
        ({"haproxy_socket": "/s", "nginx_upstream_file": "/f"}, ["haproxy lb /s", "nginx lb /f"]),
    ],
)
def test_hosts_and_addresses_go_together(given, found):
    assert named(**given) == found


@pytest.mark.parametrize("hosts", [[], "", ["a", None], {"a": 1}, [["a"]], list("abc"), ["a"] * 33])
def test_hosts_that_do_not_fit_are_refused(hosts):
    with pytest.raises(Refusal, match="bi100_haproxy_host"):
        named(haproxy_socket=["/s", "/t"], haproxy_host=hosts)


def test_a_node_is_up_only_if_it_is_up_on_all():
    both = [BalancerStatus("a", {"1 p": "ready"}, True, False), BalancerStatus("a", {"2 p": "maint"}, False, True)]
    assert instances.merged(both) == BalancerStatus("a", {"1 p": "ready", "2 p": "maint"}, False, True)
    assert instances.merged(both[:1]) == both[0]


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        ({"p": "ready", "q": "maint"}, {"1 p": "ready", "1 q": "maint", "2 p": "ready", "2 q": "maint"}),
        ({"1 p": "ready", "2 p": "drain"}, {"1 p": "ready", "2 p": "drain", "3 p": "drain"}),
        ({"1 p": "ready", "2 p": "ready"}, {"p": "ready"}),
        ({"1 p": "ready", "2 p": "maint"}, {"p": "maint"}),
        ({"p": "ready", "q": "maint"}, {"nginx lb /a file u": "ready"}),
        ({"p": "drain"}, {"u": "maint"}),
        ({"p": "ready"}, {"p": "ready", "new": None}),
        ({}, {"p": None}),
    ],
)
def test_stored_states_outlast_a_change_of_balancers(stored, wanted):
    assert states.recalled(stored, dict.fromkeys(wanted, "maint")) == {key: to for key, to in wanted.items() if to}


@pytest.mark.parametrize(
    ("text", "upstream"),
    [
        ("init_by_lua_block { t = {#t, '{'} -- }\n s = [[ } ]] } upstream u { server a:1|; }", "u"),
        ("upstream u{server a:1|;server b:1;}", "u"),
        ("upstream 'u' {\r\n\tserver \"a:1\" weight=2|\t;\r\n}\r\n", "u"),
        ("# server a:1;\nupstream u { # it's down; {\n server a:1| # down;\n ; }", "u"),
        ("http { map $a $b { server a:1; } server { return 200 '}; server a:1;'; } upstream u { server a:1|; } }", "u"),
        ('server { set $a ${b}#"; set $c "\\""; } upstream u { server down:1; server a:1 backup|; } # \xff', "u"),
    ],
)
def test_a_mark_goes_in_and_out_and_no_other_byte_changes(text, upstream):
    before, after = (text.replace("|", mark).encode("latin-1") for mark in ("", " down"))

    def own(config):
        return [each for each in upstreams.servers(upstreams.directives(config, Path())) if each.address == "a:1"]

    assert [(each.upstream.value, each.has("down")) for each in own(before)] == [(upstream, False)]
    assert upstreams.marked(before, own(before), []) == after == upstreams.marked(after, own(after), [])
    assert upstreams.marked(after, [], own(after)) == before


@pytest.mark.parametrize(
    ("address", "endpoint"), [("a", ("a", 80)), ("[::1]:8000", ("::1", 8000)), ("[::1]", ("::1", 80))]
)
def test_addresses(address, endpoint):
    assert Endpoint.of(address) == endpoint


def test_a_resumed_drain_remembers_the_lines_that_the_first_one_did_not_know():
    now = {"1 p": "maint", "1 q/a": "ready", "2 p": "maint"}
    assert states.completed({"p": "ready"}, now) == {"p": "ready", "1 q/a": "ready"}
    assert states.completed({}, now) == now
