---
# The roles' scenarios link to this file. Each has a lab of one node, in molecule's folder for that scenario.
prerun: false
ansible:
  cfg:
    defaults:
      callback_result_format: yaml
      internal_poll_interval: 0.02
    connection:
      pipelining: true
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
    BI100_LAB: ${MOLECULE_EPHEMERAL_DIRECTORY}/lab
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/inventory/lab
  playbooks:
    destroy: ../default/destroy.yml
scenario:
  test_sequence: [create, check, converge, idempotence, verify, destroy]
