---
# rollback.yml runs the same plays towards another target.
__bi100_target: "{{ __bi100_direction | default('inventory') }}"
# So do restart.yml, maintenance.yml and uninstall.yml, each under its own name.
__bi100_job: "{{ __bi100_chore | default('') }}"
