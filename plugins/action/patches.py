"""Apply a node's selected patches."""

from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.selecting import SelectingAction


class ActionModule(SelectingAction):
    step = Step.PATCH
