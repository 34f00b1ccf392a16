"""An engine's answers that can't be had on demand, from a stand-in for its client."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._places.container.engine import Engine

EXITED = "Error: read /proc/4459/cgroup: no such process"  # as podman 4.3 printed it


def failing(folder, times, message):
    client = folder / "podman"
    client.write_text(f"""#!/bin/sh
echo >> "$0.calls"
[ "$(wc -l < "$0.calls")" -gt {times} ] || {{ echo '{message}' >&2; exit 125; }}
echo '[{{"Id": "abc"}}]'
""")
    client.chmod(0o755)
    return Engine([str(client)])


def test_a_container_that_exits_while_podman_inspects_it_is_inspected_again(tmp_path):
    assert failing(tmp_path, 1, EXITED).inspect("container", "server") == {"Id": "abc"}


@pytest.mark.parametrize(("times", "message"), [(99, EXITED), (1, "Error: database is locked")])
def test_an_error_that_lasts_or_has_another_cause_is_reported(tmp_path, times, message):
    with pytest.raises(Refusal, match=message):
        failing(tmp_path, times, message).inspect("container", "server")
