---
- name: See whether this wave may go # noqa: run-once[task]
  bi100.fleet._rollout:
    decide: wave
  run_once: true
  register: __bi100_wave

- name: Have a person confirm the canary # noqa: run-once[task]
  when: __bi100_wave.confirm
  run_once: true
  block:
    - name: Ask
      ansible.builtin.pause:
        prompt: The canary serves. Type yes to upgrade the rest
      register: __bi100_answer

    - name: Note the answer
      bi100.fleet._rollout:
        decide: confirmed
        answer: "{{ __bi100_answer.user_input }}"
      register: __bi100_confirmed

- name: Halt the rollout
  ansible.builtin.meta: end_play
  when: not __bi100_wave.go or (__bi100_wave.confirm and not __bi100_confirmed.go)

- name: Upgrade
  ansible.builtin.import_tasks: upgrade.yml
