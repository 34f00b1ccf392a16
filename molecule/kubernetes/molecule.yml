---
# A real control plane, whose pods run the lab's real vLLM under a stand-in for the kubelet. cluster.py says the rest.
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
scenario:
  test_sequence:
    - destroy
    - create
    - prepare
    - converge
    - idempotence
    - verify
    - destroy
