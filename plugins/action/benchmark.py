from dataclasses import replace

from ansible.utils.display import Display

from ..module_utils._base.errors import Failure, Refusal
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.probing import ProbingAction
from ..plugin_utils._reporting import benchmark


class ActionModule(ProbingAction):
    def perform(self) -> Result:
        if self.args.get("state") == "planned":
            return self._plan()
        result = self.call_on_cards()
        self._pending()
        if "benchmark" in result:
            document = {"schema": 1, "run": self.ledger.run, "node": self.host, **result["benchmark"]}
            result["paths"] = [*map(str, benchmark.write(document, self.report_dir()))]
            Display().display("\n".join([benchmark.table(document), "", *result["paths"]]))
            if not document["passed"]:
                raise Failure(f"The benchmark failed: {document['reason']}")
        return result

    def _plan(self) -> Result:
        if len(self.variables["ansible_play_hosts_all"]) > 1:
            raise Refusal("A benchmark takes one node out of service. Name it with --limit.")
        if self.record.error:
            return {"skipped": True, "msg": "The plan left this node out."}
        if (
            self.record.survey.pending
            or self.record.aside
            or self.record.shown["patches"].get("prefill_dispatch", {}).get("state") != "applied"
        ):
            raise Refusal(
                "A benchmark needs a node that site.yml has brought up with prefill_dispatch, and that serves."
            )
        self._pending("its kernels are to be measured")
        return {}

    def _pending(self, *reasons: str) -> None:
        self.record = replace(self.record, survey=replace(self.record.survey, pending=bool(reasons), reasons=reasons))
