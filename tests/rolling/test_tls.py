"""Stand-in servers with real TLS."""

import ssl

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client
from ansible_collections.bi100.fleet.plugins.module_utils._serving.facts import Answer
from ansible_collections.bi100.fleet.plugins.module_utils._serving.settings import Trust
from ansible_collections.bi100.fleet.plugins.module_utils._steps import refusals
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.authority import certificates

from lab import tls
from tests.support.balancers import start_by_hand, toy_server
from tests.support.toy_fleet import toy_fleet


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return tls.authority(tmp_path_factory.mktemp("tls"))


def test_only_a_certificate_that_verifies_is_healthy(ca, tmp_path):
    ours, foreign = certificates(ca), certificates(tls.authority(tmp_path))
    with toy_server(tmp_path, *tls.server_flags(ca)) as port, toy_server(tmp_path) as plain:
        for trust in (Trust(ours), Trust(ours, tls.NAME), Trust(f"{foreign}\n{ours}")):
            assert [Client("127.0.0.1", each, trust=trust).healthy() for each in (port, plain)] == [True, True]
        for trust, complaint in [
            (Trust(), "speaks TLS. Set bi100_tls_ca"),
            (Trust(foreign), "doesn't verify"),
            (Trust(ours, "other.example"), "Hostname mismatch"),
            (Trust(ours, ".."), "bi100_tls_name is neither"),
        ]:
            with pytest.raises(Refusal, match=complaint):
                Client("127.0.0.1", port, trust=trust).healthy()


def test_the_authoritys_file_as_people_save_it(ca, tmp_path):
    path, text = tmp_path / "ca", ca.read_text()
    path.write_text(f"# Zertifikat für GPUs\n{ca.with_suffix('.key').read_text()}{text}", "utf-8-sig", newline="\r\n")
    assert certificates(path).split() == text.split()
    for data, complaint in [
        (ssl.PEM_cert_to_DER_cert(text), "must be PEM"),
        (text.encode("utf-16"), "in ASCII or UTF-8"),
        (text.replace("\nMII", "\nAAA", 1).encode(), "damaged"),
        (b" " * (2 << 20), "larger than 1 MiB"),
    ]:
        path.write_bytes(data)
        with pytest.raises(Refusal, match=complaint):
            certificates(path)
    with pytest.raises(Refusal, match="can't be read on the controller"):
        certificates(tmp_path / "missing")


@pytest.mark.parametrize(
    ("answer", "trusted", "word"),
    [(Answer(tls=True), False, "bi100_tls_ca"), (Answer(tls=True, client_certs=True), True, "client certificates")],
)
def test_a_server_that_we_could_not_talk_to_is_refused(answer, trusted, word):
    assert [word in each for each in refusals.objections(refusals.Wanted(answer, trusted=trusted))] == [True]
    assert not list(refusals.objections(refusals.Wanted(Answer(tls=True), trusted=True)))


def test_from_plain_to_tls_and_back(ca, tmp_path):
    with toy_fleet(tmp_path, "a") as fleet:
        fleet.common["bi100_tls_ca"], plain = str(ca), fleet.hosts["a"]["bi100_service_command"]
        start_by_hand(fleet, "a")
        run = fleet.play("site", bi100_service_command=plain + tls.server_flags(tls.authority(tmp_path))).failed()
        assert (run.outcomes, "doesn't verify" in run.nodes["a"]["message"]) == ({"a": "rolled_back"}, True)
        fleet.play("site", bi100_service_command=plain + tls.server_flags(ca), bi100_tls_name=tls.NAME).passed()
        assert fleet.serves() == {"a": None}
        run = fleet.play("plan", bi100_tls_name="other.example").failed()
        assert (run.outcomes, "Hostname mismatch" in run.nodes["a"]["message"]) == ({"a": "refused"}, True)
        fleet.play("rollback").passed()
        assert fleet.serves() == {"a": ""}
