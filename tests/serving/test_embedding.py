"""A real server that only embeds, which one completion would kill."""

from lab import models
from lab.fleet import SHAPES, Lab
from tests.support.fleet import UNPROBED, configure
from tests.support.playbook import play


def test_an_embedding_server_is_upgraded_and_judged_by_its_embeddings(tmp_path):
    model = models.embedding(SHAPES["cpu"])
    with Lab(tmp_path).up(nodes=1, model=str(model), cache_flags=()) as lab:
        configure(lab, **UNPROBED)
        as_found = lab["node1"].pids()
        assert "generates no text" in play("compare", lab.inventory).failed().output
        assert lab["node1"].pids() == as_found
        run = play("site", lab.inventory).passed()
        play("smoke", lab.inventory).passed()
    outcomes = {check["name"]: check["outcome"] for check in run.nodes["node1"]["gate"]}
    assert run.outcomes == {"node1": "upgraded"}
    assert [outcomes[name] for name in ("embeddings", "survey", "baseline")] == ["passed"] * 3
    assert outcomes["completions"] == "not_judged"
