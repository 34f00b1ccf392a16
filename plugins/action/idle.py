from ..plugin_utils._actions.action import NodeAction


class ActionModule(NodeAction):
    pass
