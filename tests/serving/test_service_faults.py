"""Starting a real server where something is in the way."""

import os
import socket

import pytest

from lab import processes
from lab.fleet import Lab
from tests.support.fleet import UNPROBED, add_flags, configure, contents, role_playbook
from tests.support.playbook import play


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path / "lab").up(nodes=1, start=False, cache_flags=()) as lab:
        yield lab


def test_a_server_that_exits_while_starting_fails_with_its_redacted_log(lab):
    add_flags(lab["node1"], "--api-key=sk-lab-5d1b", "--block-size", "16", "--load-format", "pt")
    configure(lab, **UNPROBED)
    before = contents(lab["node1"].site)
    run = play("site", lab.inventory).failed()  # bi100_load_timeout is a quarter of an hour
    message = run.nodes["node1"]["message"]
    assert "exited while starting" in message
    assert "Cannot find any model weights" in message
    assert "sk-lab-5d1b" not in run.output
    assert run.outcomes == {"node1": "rolled_back"}
    assert contents(lab["node1"].site) == before


@pytest.mark.parametrize("playbook", ["site", "smoke"])
def test_another_process_on_the_port_is_named_and_left_alone(lab, playbook):
    with socket.create_server(("127.0.0.1", lab["node1"].port)):
        run = play(playbook, lab.inventory).failed()
    assert run.outcomes == {"node1": "refused"}
    assert f"held by process {os.getpid()}" in run.nodes["node1"]["message"]


def test_a_server_started_by_hand_is_replaced_only_when_told_and_gets_its_port_back(lab, tmp_path):
    node, service = lab["node1"], role_playbook(tmp_path, "service")
    node.start()
    by_hand = node.pids()
    assert "bi100_service_take_over" in play(service, lab.inventory, bi100_service_take_over=False).failed().output
    assert node.pids() == by_hand

    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n")
        while connection.recv(4096):  # the server closes first, which holds its port for a minute
            pass
    play(service, lab.inventory).passed()
    assert node.healthy()
    assert not set(node.pids()) & set(by_hand)

    play("smoke", lab.inventory).passed()
    play(service, lab.inventory, bi100_service_state="stopped").passed()
    assert processes.can_bind(node.port), "our own checks must not hold the port"
