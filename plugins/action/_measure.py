"""Send a workload to a drained server: for one turn of a comparison, or as a sample for a canary's gate."""

from dataclasses import asdict
from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._base.vocabulary import Goal, Step
from ..plugin_utils._actions import comparing, replaying
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._comparing import files, requirement, result, text
from ..plugin_utils._rollout import cycle
from ..plugin_utils._rollout.state import Json

_STEPS = {"turn": Step.TIME_WORKLOAD, "old_server": Step.ASK_OLD_SERVER, "gate": Step.GATE}


class ActionModule(NodeAction):
    def act(self) -> Result:
        spec = {"call": {"choices": list(_STEPS), "required": True}}
        self.step = _STEPS[self.validate_argument_spec(spec)[1]["call"]]
        return super().act()

    def goal(self) -> Goal:
        return self.record.goal

    def perform(self) -> Result:
        if self.step is Step.ASK_OLD_SERVER:
            return replaying.ask_old_server(self)
        if self.step is Step.GATE:
            return replaying.check(self)
        return self._take_turn()

    def _take_turn(self) -> Result:
        """Measure the release whose turn it is, and conclude after the last turn.

        A later turn sends only the requests that the turn before it had time for.
        """
        kept = self.ledger.kept(self.host, comparing.TOPIC)
        earlier = kept["turns"]
        requests = kept["requests"]
        if earlier:
            measured_names = {sample["name"] for sample in earlier[-1]["samples"]}
            requests = [request for request in requests if request.name in measured_names]
        answer = self.call_with(
            {"target": self.goal().value},
            requests=[asdict(request) for request in requests],
            seconds=comparing.seconds_for_turn(self, earlier),
            chooses=not earlier,
            token_key=kept["token_key"],
        )
        if "turn" not in answer:
            return answer
        if not earlier:
            comparing.check_first_turn(requests, answer["turn"])
        starts = [step["seconds"] for step in self.record.report["steps"] if step["step"] == Step.START]
        kept["turns"].append({**answer.pop("turn"), "start_s": starts[-1]})
        self.ledger.keep(self.host, comparing.TOPIC, kept)
        if len(kept["turns"]) == len(cycle.turns(self.record)):
            answer["comparison"] = self._conclude(kept)
        return answer

    def _conclude(self, kept: Json) -> Json:
        """Show and write the comparison, and return what the run's report has of it."""
        required = requirement.read(self.settings["bi100_compare_require"])
        comparison = result.build(kept["requests"], kept["turns"], self.settings["bi100_logprob_tolerance"], required)
        workload = self.settings["bi100_workload"]
        checks = self.record.report.get("gate", ())
        comparison.update(
            run=self.ledger.run,
            node=self.host,
            started=round(self.ledger.started, 3),
            workload=workload and Path(workload).name,
            gate=[f"{check['name']}: {check['reason']}" for check in checks if check["outcome"] == "failed"],
            left_out=[*comparison["left_out"], *kept["notes"]],
        )
        Display().display(text.table(comparison))
        page = files.write(comparison, self.report_dir())
        return {"summary": comparison["summary"], "unmet": comparison["unmet"], "page": str(page)}
