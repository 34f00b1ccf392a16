import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.settings import HostSettings

from tests.support.toy_fleet import toy_fleet


def read(**variables):
    return HostSettings(variables.__getitem__, variables, {})


@pytest.mark.parametrize("key", ["k3y", "k3y\n", "k3y\r\n", " k3y "])
def test_a_key_from_a_file_works_like_the_clean_one(key):
    found = read(bi100_api_key=key, bi100_service_env={"VLLM_API_KEY": key})
    assert found["bi100_api_key"] == found["bi100_service_env"]["VLLM_API_KEY"] == "k3y"


@pytest.mark.parametrize("name", ["bi100_patches", "bi100_patch_dirs"])
def test_an_unset_variable_is_not_taken_for_an_empty_list(name):
    assert read(**{name: "[]"})[name] == []
    with pytest.raises(Refusal, match=f"{name} is empty"):
        read(**{name: ""})


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("bi100_min_serve", "bi100_min_serving"), ("BI100_SOAK", "bi100_soak"), ("bi100_dry_run", "bi100_")],
)
def test_every_unknown_name_is_told_with_the_nearest(name, nearest):
    (sentence,) = read(**{name: 1}, bi100_soak=1, __bi100_plan=1, other=1).unknown_names()
    assert sentence.startswith(f"{name} is not a setting. The nearest one is {nearest}")


def test_the_plan_refuses_what_would_go_wrong_later_and_reports_unknown_names(tmp_path):
    hooks = {"good": "- ansible.builtin.import_tasks: beside.yml\n", "odd": "- ansible.builtin.no_such_module:\n"}
    for name, text in hooks.items():
        (tmp_path / f"{name}.yml").write_text(text)
    (tmp_path / "play.yml").write_text("hosts: all\n")
    (tmp_path / "beside.yml").write_text("- block: [{ansible.builtin.debug: null}]\n")
    good, odd, gone = (str(tmp_path / f"{name}.yml") for name in (*hooks, "gone"))
    cases = {
        "lonely": ({"bi100_drain_tasks": good}, "Set bi100_return_tasks too"),
        "missing": ({"bi100_drain_tasks": good, "bi100_return_tasks": gone}, gone),
        "odd": ({"bi100_drain_tasks": odd, "bi100_return_tasks": good}, "no_such_module"),
        "odd_check": ({"bi100_gate_tasks": odd}, "no_such_module"),
        "no_tasks": ({"bi100_gate_tasks": str(tmp_path / "play.yml")}, "list of tasks"),
        "strict": ({"bi100_dry_run": True, "bi100_strict": True}, "bi100_dry_run is not a setting"),
        "lax": ({"bi100_min_serve": 1, "bi100_drain_tasks": good, "bi100_return_tasks": good}, "1 file changes"),
    }
    with toy_fleet(tmp_path, *cases) as fleet:
        for name, (variables, _) in cases.items():
            fleet.hosts[name].update(variables, bi100_skip_refused=True)
        (tmp_path / "lax/state/servers/lax/lock").mkdir(parents=True)
        (tmp_path / "lax/state/servers/lax/lock/holder.json").write_text("{")
        run = fleet.play("plan").failed()
    assert run.outcomes == {**dict.fromkeys(cases, "refused"), "lax": "not_reached"}
    assert [name for name, (_, words) in cases.items() if words not in run.nodes[name]["message"]] == []
    assert "bi100_min_serving" in run.nodes["lax"]["notes"][0]
    assert "[WARNING]: bi100_min_serve is not a setting" in run.output
    assert "lock is damaged" in run.report["halted"]


def test_a_task_with_async_is_refused(tmp_path):
    task = {"bi100.fleet.patches": None, "async": 60, "poll": 0}
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "inference", "gather_facts": False, "tasks": [task]}]))
    with toy_fleet(tmp_path, "a") as fleet:
        assert "can't run with `async`" in fleet.play(tmp_path / "play.yml").failed().output
    assert not (tmp_path / "a/state").exists()
