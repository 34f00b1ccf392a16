"""Wait until a node's server has no open requests."""

from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.action import NodeAction


class ActionModule(NodeAction):
    step = Step.IDLE
