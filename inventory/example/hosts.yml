---
# Eight hosts with four BI-V100 cards each, behind one HAProxy. Copy this folder, and put in your own addresses.
#
#   ansible-playbook -i inventory/example --ask-vault-pass bi100.fleet.plan
#   ansible-playbook -i inventory/example --ask-vault-pass bi100.fleet.site
all:
  vars:
    ansible_user: deploy
    ansible_become: true # the vendor's packages, systemd and HAProxy's socket are root's
    ansible_pipelining: true # one SSH round trip a task

# The collection works on this group. HAProxy's backend must know the nodes by these names,
# or else set bi100_haproxy_server for each.
inference:
  hosts:
    gpu-01: # the first node that needs a change and gets traffic is the canary
      ansible_host: 192.0.2.11
    gpu-02:
      ansible_host: 192.0.2.12
    gpu-03:
      ansible_host: 192.0.2.13
    gpu-04:
      ansible_host: 192.0.2.14
    gpu-05:
      ansible_host: 192.0.2.15
    gpu-06:
      ansible_host: 192.0.2.16
    gpu-07:
      ansible_host: 192.0.2.17
    gpu-08:
      ansible_host: 192.0.2.18

balancers:
  hosts:
    lb-01:
      ansible_host: 192.0.2.10
