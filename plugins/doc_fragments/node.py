"""Documentation that the node modules share."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  settings:
    description:
      - The module reads the host's C(bi100_) variables, which the roles' argument specs describe.
      - This mapping overrides some of them for one task. Leave the prefix out, or keep it.
    type: json
  target:
    description:
      - What the node should run. C(inventory) is what the settings say.
      - C(last_good) is the last release that passed the gate, and C(rollback) the one that C(bi100_rollback_to) names.
    type: str
    choices: [inventory, last_good, rollback]
    default: inventory
attributes:
  check_mode:
    description: Predicts the result, and changes nothing on the node.
    support: full
notes:
  - A host that can't be reached fails the task, so that C(rescue) and C(always) run and the report names it.
"""
