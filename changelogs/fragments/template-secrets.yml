security_fixes:
  - A secret that a template in your own patch reads no longer shows in ``--diff`` or in the plan.
