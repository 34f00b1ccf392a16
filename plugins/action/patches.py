from ..plugin_utils._actions.selecting import SelectingAction


class ActionModule(SelectingAction):
    pass
