---
argument_specs:
  main:
    short_description: Write the run's report, and show it as a table
    description: Writes what the other roles found to C(latest.json) and to a kept file, and fails the hosts that need attention.
    options:
      bi100_report_dir:
        type: path
        default: reports
        description: A folder on the controller. A relative one starts at the current directory.
