---
__bi100_balancer_hosts: "{{ query('bi100.fleet.balancer_host') }}"
