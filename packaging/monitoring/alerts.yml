groups:
  - name: pathwarden
    rules:
      # The window smooths this already, so it fires as soon as that much has been lost.
      - alert: PathwardenShortfall
        expr: >-
          rate(pathwarden_cpu_shortfall_seconds_total[5m])
          / ignoring (cause) group_left pathwarden_cpu_reserved_cpus > 0.01
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} is losing guaranteed CPU time to {{ $labels.cause }}"
          description: "Run `pathctl why {{ $labels.path }}` there."
      - alert: PathwardenReservationNotInForce
        expr: pathwarden_path_state{state=~"unadmitted|suspended"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} is {{ $labels.state }}"
          description: "`pathctl show {{ $labels.path }}` gives the reason."
      - alert: PathwardenPathUnbound
        expr: pathwarden_path_state{state="unbound"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has no workload"
          description: "Its workload has stopped, or its selector is wrong."
      - alert: PathwardenSchedulerEjected
        expr: increase(pathwarden_scheduler_ejections_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The kernel on {{ $labels.instance }} has ejected the scheduler"
          description: "`pathctl status` gives its reason."
      # A path's first ending starts its series at one, which increase() alone would miss.
      - alert: PathwardenLimitEndedPath
        expr: >-
          increase(pathwarden_actions_total{rule=~"limit.+", action=~"kill|destroy", dry_run="false"}[10m]) > 0
          or (
            pathwarden_actions_total{rule=~"limit.+", action=~"kill|destroy", dry_run="false"}
            unless pathwarden_actions_total offset 10m
            and on (instance) pathwarden_build_info offset 10m
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} has ended {{ $labels.path }} on {{ $labels.instance }}"
          description: "`pathctl events` has the measure and the limit."
      - alert: PathwardenProblems
        expr: pathwarden_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} has problems"
          description: "`pathctl status` lists them."
      - alert: PathwardenAgentDown
        expr: up == 0 and on (job, instance) last_over_time(pathwarden_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
          description: "If it died, reservations are still in force, and nothing follows workloads that restart."
