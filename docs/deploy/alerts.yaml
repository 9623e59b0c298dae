# Prometheus alert rules for curatord. They assume that one job, called "curator", scrapes every member of one cluster.
groups:
  - name: curator
    rules:
      - alert: CuratorHasNoLeader
        expr: (max(curator_is_leader) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No member leads, so nothing can be read or changed.
      - alert: CuratorMemberDown
        # Members whose machines are in maintenance may be down.
        expr: >-
          (up{job="curator"} == 0 unless on () count(up{job="curator"} == 0) <= max(curator_members_down_in_maintenance))
          or curator_has_quorum == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves no calls. Bring it back, or remove it and join another."
      - alert: CuratorNodesTimedOut
        expr: max(curator_node_health{health="HEARTBEAT_TIMEOUT"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes send no heartbeats."
      - alert: CuratorMaintenanceOverdue
        expr: max(curator_maintenance_overdue_nodes) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have been in maintenance, or rebooting, for longer than they were meant to."
      - alert: CuratorCommitsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(curator_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of commits take over half a second. Check the members' disks and network.
      - alert: CuratorDatabaseLarge
        expr: curator_database_fullness_ratio > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The database of {{ $labels.instance }} is nearly full. Raise --etcd-quota."
      - alert: CuratorBackupOld
        # The metric is 0 until the first backup. A nightly one may come an hour late, or two when the clocks change.
        expr: time() - max(curator_last_backup_timestamp_seconds) > 26 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No backup has been completed in the last 26 hours. Check curator-backup.service, or whatever takes them.
      - alert: CuratorCAExpiring
        expr: min(curator_ca_expiry_timestamp_seconds) - time() < 180 * 86400
        labels: {severity: warning}
        annotations:
          summary: The cluster's CA expires within 180 days, after which other TLS clients than Curator's own refuse it. See curatorctl cluster rotate-ca.
