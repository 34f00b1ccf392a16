bugfixes:
  - In a large fleet, a healthy node is no longer refused because two threads of the controller shared a temporary file.
  - A rollback goes through when the server has just died and the kernel still holds its port.
