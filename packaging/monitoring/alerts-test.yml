rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  # 2% of a reservation is lost, and 0.5% of another.
  - interval: 1m
    input_series:
      - {series: 'pathwarden_cpu_shortfall_seconds_total{instance="a", path="web", cause="realtime"}', values: 0x10 0+0.24x10}
      - {series: 'pathwarden_cpu_shortfall_seconds_total{instance="a", path="db", cause="interrupts"}', values: 0+0.15x20}
      - {series: 'pathwarden_cpu_reserved_cpus{instance="a", path="web"}', values: 0.2x20}
      - {series: 'pathwarden_cpu_reserved_cpus{instance="a", path="db"}', values: 0.5x20}
    promql_expr_test:
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="PathwardenShortfall", path="web"}', value: 1}
  # A restart leaves a path unbound for a moment, which is no news.
  - interval: 1m
    input_series:
      - {series: 'pathwarden_path_state{instance="a", path="web", state="unbound"}', values: 1 0x20}
      - {series: 'pathwarden_path_state{instance="a", path="typo", state="unbound"}', values: 1x20}
      - {series: 'pathwarden_path_state{instance="a", path="db", state="unadmitted"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="PathwardenPathUnbound", path="typo"}', value: 1}
          - {labels: '{alertname="PathwardenReservationNotInForce", path="db"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'pathwarden_scheduler_ejections_total{instance="a"}', values: 0x4 1x30}
      - {series: 'pathwarden_problems{instance="a"}', values: 1x35}
    promql_expr_test:
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="PathwardenSchedulerEjected"}', value: 1}
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PathwardenProblems"}', value: 1}
  # Old endings, dry runs and requests are no news either.
  - interval: 1m
    input_series:
      - {series: 'pathwarden_build_info{instance="a"}', values: 1x40}
      - {series: 'pathwarden_actions_total{instance="a", path="first", rule="limit.memory", action="kill", dry_run="false"}', values: _x15 1x25}
      - {series: 'pathwarden_actions_total{instance="a", path="again", rule="limit.memory", action="kill", dry_run="false"}', values: 1x15 2x25}
      - {series: 'pathwarden_actions_total{instance="a", path="trial", rule="limit.memory", action="kill", dry_run="true"}', values: 0+1x40}
      - {series: 'pathwarden_actions_total{instance="a", path="asked", rule="request", action="kill", dry_run="false"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="PathwardenLimitEndedPath", path="first"}', value: 1}
          - {labels: '{alertname="PathwardenLimitEndedPath", path="again"}', value: 1}
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x4 0x15}
      - {series: 'up{instance="other"}', values: 0x20}
      - {series: 'pathwarden_build_info{instance="a"}', values: 1x4 stale}
    promql_expr_test:
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: []
      - expr: count by (alertname, path) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="PathwardenAgentDown"}', value: 1}
