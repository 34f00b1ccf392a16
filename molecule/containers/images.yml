---
# These nodes have an inventory of their own, so the playbooks run as commands.
- name: A baked image rolls onto two nodes, and a broken one is refused at the canary
  hosts: localhost
  gather_facts: false
  vars_files: ["{{ lookup('env', 'BI100_LAB') }}/docker.json"]
  vars:
    fleet: "{{ lookup('env', 'BI100_LAB') }}"
    bi100_bake_base: localhost/bi100-lab:base
    report: "{{ lookup('file', fleet ~ '/latest.json') | from_json }}"
    rollout: [ansible-playbook, bi100.fleet.site, -i, "{{ fleet }}/fleet.json", -e, "bi100_report_dir={{ fleet }}", -e]
    inspect: ["{{ bi100_container_engine }}", container, inspect, node1, node2]
  tasks:
    - name: Bake a good image
      bi100.fleet.bake:
        settings:
          bake_tag: localhost/bi100-lab:good
      register: good

    - name: Bake a broken image
      bi100.fleet.bake:
        settings:
          bake_tag: localhost/bi100-lab:broken
          patch_dirs: ["{{ playbook_dir }}/patches"]

    - name: Roll the good one
      ansible.builtin.command:
        argv: "{{ rollout + ['bi100_container_image=localhost/bi100-lab:good'] }}"
      changed_when: true

    - name: Look at the containers
      ansible.builtin.command:
        argv: "{{ inspect }}"
      register: before
      changed_when: false

    - name: Check that both nodes serve it
      ansible.builtin.assert:
        that:
          - report.nodes[item].outcome == 'upgraded'
          - report.nodes[item].generation == good.generation
          - report.nodes[item].patches.prefill_dispatch.state == 'applied'
          - report.nodes[item].prefill.path == 'fallback'
          - report.nodes[item].prefill.ranks[0].kernel == 'safe'
          - before.stdout | from_json | map(attribute='Image') | unique == [good.image.id]
      loop: [node1, node2]

    - name: Roll the broken one
      ansible.builtin.command:
        argv: "{{ rollout + ['bi100_container_image=localhost/bi100-lab:broken'] }}"
      register: broken
      failed_when: broken.rc == 0
      changed_when: true

    - name: Look at the containers again
      ansible.builtin.command:
        argv: "{{ inspect }}"
      register: after
      changed_when: false

    - name: Check that the canary's old container serves again, and that the other node was left alone
      vars:
        old: "{{ before.stdout | from_json }}"
        new: "{{ after.stdout | from_json }}"
      ansible.builtin.assert:
        that:
          - report.nodes.node1.outcome == 'rolled_back'
          - "'broken on purpose' in report.nodes.node1.message"
          - report.nodes.node1.prefill.ranks[0].generation == good.generation
          - report.nodes.node2.outcome == 'not_reached'
          - report.nodes.node2.generation == good.generation
          - new[0].Id == old[0].Id and new[0].State.Running
          - new[1].State.StartedAt == old[1].State.StartedAt
          - "'lab-key' not in broken.stdout"
