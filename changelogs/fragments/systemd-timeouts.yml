---
bugfixes:
  - A call of ``systemctl`` or ``journalctl`` that hangs now fails the step after five minutes. A stop gets its own timeout on top.
