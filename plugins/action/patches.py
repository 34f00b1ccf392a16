from ..plugin_utils.selecting import SelectingAction


class ActionModule(SelectingAction):
    pass
