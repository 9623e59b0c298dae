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
