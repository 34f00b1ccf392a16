"""The action of the node modules that need only their settings. meta/runtime.yml routes them here."""

from ..plugin_utils._actions.action import NodeAction


class ActionModule(NodeAction):
    pass
