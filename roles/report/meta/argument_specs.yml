---
argument_specs:
  main:
    short_description: Write the run's report, and show it as a table
    description: Writes what the other roles found to C(latest.json), to C(latest.html) and to a kept copy of each, and fails the hosts that need attention.
    options:
      bi100_report_dir:
        type: path
        default: reports
        description: A folder on the controller. A relative one starts at the current directory.
      bi100_keep_reports:
        type: int
        description: How many runs' reports to keep, with the current one, which always stays. By default, all are kept.
      bi100_metrics_file:
        type: path
        description: A file on the controller, such as C(bi100.prom), to which C(audit.yml) writes Prometheus metrics.
      bi100_audit_group:
        type: str
        description: >-
          C(audit.yml) compares the nodes that have the same name here.
          By default, it compares those that are in the same inventory groups.
