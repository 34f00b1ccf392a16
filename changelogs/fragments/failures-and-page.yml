minor_changes:
  - >-
    A failed run prints each cause once, followed by the table and the next step. A failed task of our playbooks no
    longer prints its whole result unless ``-v`` is given, and the reasons of checks that passed are only in the report.
  - >-
    The terminal and the page's first screen say what the gate didn't prove, and whether that is usual. Each check that
    wasn't judged has a ``gap`` in the report, and a step that failed has ``failed``.
  - The plan gives each changed setting of a patch as old and new, and names the engine only if it changes.
  - On the page, a node that is sought comes first and opens, commands have labels, and all nodes are printed.
bugfixes:
  - When a request of the gate gets a server error, the failure quotes the log of that request, or says that there is none.
  - The page's search finds what the page counts, says where it found a word, and still applies its filters after Back.
  - A rolled-back node's time to the first token is labelled as the restored release's, and left out of the median.
  - The headline counts the nodes that can't be reached, and the timeline shows a failed step in red.
  - A damaged report in ``bi100_report_dir`` no longer stops a rollback or a bundle.
