"""Benchmark a stopped node's kernels, and report the results."""

from ansible.utils.display import Display

from ..module_utils._base.errors import Failure
from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.probing import ProbingAction
from ..plugin_utils._reporting import benchmark


class ActionModule(ProbingAction):
    step = Step.MEASURE

    def perform(self) -> Result:
        """Run the kernels' benchmark on the node, write its files to the report folder, and show its table."""
        result = self.collect_hangs(self.call(**self.card_arguments()))
        if "benchmark" in result:
            document = {"schema": 1, "run": self.ledger.run, "node": self.host, **result["benchmark"]}
            result["paths"] = [str(path) for path in benchmark.write(document, self.report_dir())]
            Display().display("\n".join([benchmark.table(document), "", *result["paths"]]))
            if not document["passed"]:
                raise Failure(f"The benchmark failed: {document['reason']}")
        return result
