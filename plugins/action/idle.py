from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.action import NodeAction


class ActionModule(NodeAction):
    step = Step.IDLE
