---
# rollback.yml runs the same plays towards another target.
__bi100_target: "{{ __bi100_direction | default('inventory') }}"
