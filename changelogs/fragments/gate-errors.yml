---
security_fixes:
  - >-
    Gate - The body of a server's own error, such as one with status 500, is cut down like a line of its log before the
    gate or the smoke test quotes it. An engine may send the exception of one client's request to all others.
