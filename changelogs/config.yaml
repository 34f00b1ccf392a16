---
title: bi100.fleet
changes_file: changelog.yaml
changes_format: combined
changelog_nice_yaml: true
changelog_sort: version
keep_fragments: false
mention_ancestor: false
notesdir: fragments
output:
  - file: CHANGELOG.rst
    format: rst
use_fqcn: true
vcs: git  # so that only tracked files are copied, and not .cache or .venv
