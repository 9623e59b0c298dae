# Cases for "promtool test rules".
rule_files: [../../../../docs/deploy/alerts.yaml]
tests:
  - name: a machine in maintenance is down, with its member
    interval: 1m
    input_series:
      - {series: 'up{job="curator",instance="a"}', values: 1+0x30}
      - {series: 'up{job="curator",instance="b"}', values: 0+0x30}
      - {series: 'up{job="curator",instance="c"}', values: 1+0x14 0+0x15}
      - {series: 'curator_members_down_in_maintenance{instance="a"}', values: 1+0x30}
      - {series: 'curator_node_health{instance="a",health="DOWN_IN_MAINTENANCE"}', values: 2+0x30}
      - {series: 'curator_node_health{instance="a",health="HEARTBEAT_TIMEOUT"}', values: 0+0x30}
      - {series: 'curator_maintenance_overdue_nodes{instance="a"}', values: 0+0x14 1+0x15}
      - {series: 'curator_is_leader{instance="a"}', values: 1+0x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 14m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CuratorMemberDown"}', value: 2}
          - {labels: '{alertname="CuratorMaintenanceOverdue"}', value: 1}
  - name: all is well, or not for long
    interval: 1m
    input_series:
      - {series: 'up{job="curator",instance="a"}', values: 1+0x9 0+0x3 1+0x20}
      - {series: 'curator_has_quorum{instance="a"}', values: 1+0x9 0+0x3 1+0x20}
      - {series: 'curator_is_leader{instance="a"}', values: 1+0x12 0 1+0x20}
      - {series: 'curator_node_health{instance="a",health="HEARTBEAT_TIMEOUT"}', values: 0+0x4 3+0x8 0+0x20}
      - {series: 'curator_maintenance_overdue_nodes{instance="a"}', values: 0+0x30}
      - {series: 'curator_database_fullness_ratio{instance="a"}', values: 0.8+0x30}
      - {series: 'curator_ca_expiry_timestamp_seconds{instance="a"}', values: 15638400+0x30} # 181 days
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}
  - name: all is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="curator",instance="a"}', values: 1+0x30}
      - {series: 'up{job="curator",instance="b"}', values: 0+0x30}
      - {series: 'curator_has_quorum{instance="a"}', values: 0+0x30}
      - {series: 'curator_is_leader{instance="a"}', values: 0+0x30}
      - {series: 'curator_node_health{instance="a",health="HEARTBEAT_TIMEOUT"}', values: 3+0x30}
      - {series: 'curator_database_fullness_ratio{instance="a"}', values: 0.81+0x30}
      - {series: 'curator_ca_expiry_timestamp_seconds{instance="a"}', values: 15465600+0x30} # 179 days
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="CuratorHasNoLeader"}', value: 1}
          - {labels: '{alertname="CuratorMemberDown"}', value: 2}
          - {labels: '{alertname="CuratorNodesTimedOut"}', value: 1}
          - {labels: '{alertname="CuratorDatabaseLarge"}', value: 1}
          - {labels: '{alertname="CuratorCAExpiring"}', value: 1}
    alert_rule_test:
      - alertname: CuratorNodesTimedOut
        eval_time: 16m
        exp_alerts:
          - {exp_labels: {severity: warning}, exp_annotations: {summary: 3 nodes send no heartbeats.}}
  - name: a nightly backup is missed, across a failover, and then made up for
    interval: 5m
    input_series:
      - {series: 'curator_last_backup_timestamp_seconds{instance="a"}', values: 3600+0x329}
      - {series: 'curator_last_backup_timestamp_seconds{instance="b"}', values: 3600+0x335 100800+0x24}
      - {series: 'curator_last_backup_timestamp_seconds{instance="cut-off"}', values: 0+0x360}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="CuratorBackupOld"}', eval_time: 27h, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="CuratorBackupOld",alertstate="firing"})', eval_time: 27h50m, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: 'ALERTS{alertname="CuratorBackupOld"}', eval_time: 28h10m, exp_samples: []}
  - name: there has never been a backup
    interval: 5m
    input_series:
      - {series: 'curator_last_backup_timestamp_seconds{instance="a"}', values: _x320 0+0x10} # a new cluster, long after 1970
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="CuratorBackupOld",alertstate="firing"})', eval_time: 27h, exp_samples: [{labels: '{}', value: 1}]}
  - name: no member is scraped
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="CuratorHasNoLeader"}', value: 1}
