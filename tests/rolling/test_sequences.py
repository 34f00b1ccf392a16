"""One sequence of the model in tests/support/rollout_model.py, through the playbooks and on stand-in servers."""

from tests.support.rollout_model import Command, Model
from tests.support.toy_fleet import toy_fleet

ALL = A, B = "gpu 1", "gpu-2"
STORY = [Command(ALL, {A: "r1", B: "r1"}), Command((A,), {A: "r2"}), Command(ALL)]


def test_a_rollback_undoes_the_last_rollout_that_changed_something_and_no_more(tmp_path):
    """On the way: a name with a space, a site that prefers the free strategy, and a floor with --limit."""
    model, runs = Model(ALL), []
    with toy_fleet(tmp_path, *ALL) as fleet:
        fleet.common["bi100_min_serving"] = "50%"
        for command in STORY:
            for name, release in (command.wants or {}).items():
                fleet.hosts[name]["bi100_service_env"] = {"TOY_RELEASE": release}
            limit = "--limit", ",".join(command.limit) + ","
            runs.append(fleet.play("site" if command.wants else "rollback", *limit, env={"ANSIBLE_STRATEGY": "free"}))
            assert (runs[-1].status == 0, fleet.serves()) == (model.run(command), model.serves()), runs[-1].output
        assert fleet.serves() == {A: "r1", B: "r1"}
        assert runs[-1].outcomes == {A: "rolled_back", B: "unchanged"}
