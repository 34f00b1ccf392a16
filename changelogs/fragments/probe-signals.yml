bugfixes:
  - A kernel whose probe is killed by a real-time signal gets the verdict ``crashed``, and no longer breaks the task.
