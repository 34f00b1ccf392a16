"""Tell `bi100_notify_url` how a run is going. The address often holds a token, so it is never shown."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from ansible.utils.display import Display

from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.text import first_few
from .._reporting import wording
from . import webhook
from .action import Action

STARTED = "started"
CANARY = "canary_passed"
FINISHED = "finished"
HALTED = "halted"


def _text(event: str, report: Mapping[str, Any]) -> str:
    """Return the sentence that a notification gives for this event."""
    waves = report["waves"]
    if event == STARTED:
        return f"started on {wording.count(sum(map(len, waves)))} in {wording.count(len(waves), 'wave')}"
    if event == CANARY:
        done = [name for wave in waves for name in wave if report["nodes"][name]["outcome"] != "not_reached"]
        return f"the canary has passed: {first_few(done)}"
    return f"{wording.headline(report)}. {report['halted']}".strip()


def body(event: str, report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the notification of an event. Its `text` is what chat services show."""
    shared = {key: report.get(key) for key in ("run", "job", "by", "inventory", "waves", "halted")}
    return {
        "format": 1,
        "event": event,
        "text": f"bi100.fleet {report.get('job')} {report['run']}: {_text(event, report)}",
        **shared,
        "ok": event != HALTED,
        "outcomes": {name: node["outcome"] for name, node in report["nodes"].items()},
        "attention": [{**item, "message": wording.gist(item["message"])} for item in report["attention"]],
    }


def post(url: str | None, event: str, report: Mapping[str, Any]) -> None:
    """Post an event to the address, if there is one. A failure is only a warning."""
    if not url:
        return
    try:
        webhook.send(url, body(event, report))
    except Failure as failure:
        Display().warning(f"Couldn't post `{event}` to bi100_notify_url: {failure}.")


def url_of(action: Action) -> str | None:
    """Return the address to notify. It is empty if there is none, and None if it can't be read."""
    with contextlib.suppress(Refusal):  # the plan names the mistake
        return str(action.read_settings("bi100_notify_url")["bi100_notify_url"] or "").strip()
    return None


def post_once(action: Action, event: str, report: Mapping[str, Any] | None = None) -> None:
    """Post an event, unless this run has posted it already or is in check mode."""
    posted = action.ledger.kept(host="", topic="posted")
    url = url_of(action)
    if url and event not in posted and not action._task.check_mode:
        action.ledger.keep(host="", topic="posted", value={**posted, event: True})
        post(url, event, report or action.report())


def post_ending(action: Action, report: Mapping[str, Any]) -> None:
    """Post how a rollout has ended. Nothing is posted for a run that had nothing to do and found nothing wrong."""
    schedule = action.ledger.schedule()
    if schedule.go and schedule.waves and report["ok"]:
        if not (action.record.traits.ends_stopped or action.record.traits.compares):
            post_once(action, CANARY, report)  # not posted yet if the canary was the only wave
        post_once(action, FINISHED, report)
    elif schedule.hosts and not report["ok"]:
        post_once(action, HALTED, report)
    action.ledger.keep(host="", topic="posted", value={})  # one playbook may hold several runs
