# A sample every five minutes: 288 a day.
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: a healthy machine is quiet, with an old pin and one bad day
    interval: 5m
    input_series:
      - series: retain_last_success_timestamp_seconds{command="apply"}
        values: 0+0x576 172800+0x576 345600+0x576 518400+0x576 691200+0x288
      - series: retain_stores_found{command="apply"}
        values: 2+0x2592
      - series: retain_protected_sessions{command="apply"}
        values: 1+0x2592
      - series: retain_overdue_sessions{command="apply"}
        values: 0+0x2304 1+0x288
      - series: retain_erasure_pending{command="apply"}
        values: 0+0x2304 1+0x288
      - series: retain_undelivered_receipts{command="apply"}
        values: 0+0x2304 1+0x288
      - series: retain_last_run_backdated_seconds{command="apply"}
        values: 0+0x2592
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9d
        exp_samples: []

  - name: each lasting fault has its alert
    interval: 5m
    input_series:
      - series: retain_last_success_timestamp_seconds{command="apply"}
        values: 0+0x2592
      - series: retain_stores_found{command="apply"}
        values: 0+0x2592
      - series: retain_overdue_sessions{command="apply"}
        values: 1+0x2592
      - series: retain_erasure_pending{command="apply"}
        values: 1+0x2592
      - series: retain_undelivered_receipts{command="apply"}
        values: 1+0x2592
      - series: retain_last_run_backdated_seconds{command="apply"}
        values: 1+0x2592
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9d
        exp_samples:
          - { labels: '{alertname="RetainHasNotSucceeded"}', value: 1 }
          - { labels: '{alertname="RetainFoundNoStore"}', value: 1 }
          - { labels: '{alertname="RetainSessionsOverdue"}', value: 1 }
          - { labels: '{alertname="RetainErasurePending"}', value: 1 }
          - { labels: '{alertname="RetainReceiptsUndelivered"}', value: 1 }
          - { labels: '{alertname="RetainRunBackdated"}', value: 1 }
