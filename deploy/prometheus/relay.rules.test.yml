# promtool test rules relay.rules.test.yml
# Each alert stays quiet through a harmless stretch, and then fires.
rule_files: [relay.rules.yml]

tests:
  - name: RelayDown
    interval: 1m
    input_series:
      - series: up{job="relay", instance="a"}
        values: 1 1 0 1 1 0x10
    alert_rule_test:
      - {alertname: RelayDown, eval_time: 3m, exp_alerts: []}
      - alertname: RelayDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: critical}
            exp_annotations:
              summary: The relay does not answer, so no approval can be decided.

  - name: RelayDown, when the job is missing altogether
    interval: 1m
    alert_rule_test:
      - alertname: RelayDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: relay, severity: critical}
            exp_annotations:
              summary: The relay does not answer, so no approval can be decided.

  - name: RelayNotWritable
    interval: 1m
    input_series:
      - series: relay_ready{job="relay", instance="a"}
        values: 1 0 1 1 1 0x10
    alert_rule_test:
      - {alertname: RelayNotWritable, eval_time: 4m, exp_alerts: []}
      - alertname: RelayNotWritable
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: critical}
            exp_annotations:
              summary: The relay cannot make records durable. Its /readyz says why.

  - name: RelayDiskLow
    interval: 1m
    input_series:
      - series: relay_disk_free_bytes{job="relay", instance="a"}
        values: 11e9x10 9e9x10
      - series: relay_disk_size_bytes{job="relay", instance="a"}
        values: 100e9x21
    alert_rule_test:
      - {alertname: RelayDiskLow, eval_time: 10m, exp_alerts: []}
      - alertname: RelayDiskLow
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations:
              summary: The journal's disk has less than a tenth, or less than 1 GiB, free.

  - name: RelayDiskLow, on a small disk
    interval: 1m
    input_series:
      - series: relay_disk_free_bytes{job="relay", instance="a"}
        values: 1e9x10
      - series: relay_disk_size_bytes{job="relay", instance="a"}
        values: 4e9x10
    alert_rule_test:
      - alertname: RelayDiskLow
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations:
              summary: The journal's disk has less than a tenth, or less than 1 GiB, free.

  - name: RelayApprovalWaitingTooLong
    interval: 1m
    input_series:
      - series: relay_approval_oldest_pending_seconds{job="relay", instance="a"}
        values: 0+60x20
    alert_rule_test:
      - {alertname: RelayApprovalWaitingTooLong, eval_time: 14m, exp_alerts: []}
      - alertname: RelayApprovalWaitingTooLong
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations:
              summary: An approval has waited for more than 15 minutes.

  - name: RelayDecisionUndelivered
    interval: 1m
    input_series:
      - series: relay_decision_oldest_undelivered_seconds{job="relay", instance="a"}
        values: 0+60x20
    alert_rule_test:
      - {alertname: RelayDecisionUndelivered, eval_time: 9m, exp_alerts: []}
      - alertname: RelayDecisionUndelivered
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations:
              summary: A decision was made over 10 minutes ago, and its harness has not confirmed it.

  - name: RelayRejectsRising
    interval: 1m
    input_series:
      - series: relay_rejected_total{job="relay", instance="a"}
        values: 500x10 0 1x9 6+5x20
    alert_rule_test:
      - {alertname: RelayRejectsRising, eval_time: 20m, exp_alerts: []}
      - alertname: RelayRejectsRising
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations:
              summary: Publishers keep sending lines that are no events.

  - name: RelayViewerFarBehind
    interval: 1m
    input_series:
      - series: relay_viewer_lag_records{job="relay", instance="a"}
        values: 900000-200000x4 0x5 20000+1000x20
    alert_rule_test:
      - {alertname: RelayViewerFarBehind, eval_time: 10m, exp_alerts: []}
      - alertname: RelayViewerFarBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations:
              summary: A viewer has been more than 10,000 records behind for 10 minutes.

  - name: RelayJournalDamaged
    interval: 1m
    input_series:
      - series: relay_journal_damage_total{job="relay", instance="a"}
        values: 0x5 1x5
    alert_rule_test:
      - {alertname: RelayJournalDamaged, eval_time: 4m, exp_alerts: []}
      - alertname: RelayJournalDamaged
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: critical}
            exp_annotations:
              summary: The relay met damaged records. Run relay verify.

  - name: RelayReloadFailed
    interval: 1m
    input_series:
      - series: relay_reload_failed{job="relay", instance="a"}
        values: 1 1 0x5 1x10
    alert_rule_test:
      - {alertname: RelayReloadFailed, eval_time: 6m, exp_alerts: []}
      - alertname: RelayReloadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations:
              summary: The settings or the certificate were refused, and the next start would fail.

  - name: RelayTokenExpiresSoon
    interval: 1m
    input_series:
      - series: relay_auth_next_expiry_seconds{job="relay", instance="a"}
        values: 259500-60x10
    alert_rule_test:
      - {alertname: RelayTokenExpiresSoon, eval_time: 4m, exp_alerts: []}
      - alertname: RelayTokenExpiresSoon
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: info}
            exp_annotations:
              summary: A token that has not been rotated expires within three days.

  - name: RelayTokenAtQuota
    interval: 1m
    input_series:
      - series: relay_quota_used_ratio{job="relay", instance="a", limit="bytes_per_day"}
        values: 0.9x4 1x20
      - series: relay_quota_refusals_total{job="relay", instance="a", limit="connections"}
        values: 0x4 1+1x20
      # A single refusal must not fire the alert.
      - series: relay_quota_refusals_total{job="relay", instance="a", limit="runs"}
        values: 0x4 1x20
    alert_rule_test:
      - {alertname: RelayTokenAtQuota, eval_time: 14m, exp_alerts: []}
      - alertname: RelayTokenAtQuota
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: relay, instance: a, limit: bytes_per_day, severity: warning}
            exp_annotations:
              summary: A token has been at its quota of bytes_per_day for 10 minutes. The relay's log names it.
          - exp_labels: {job: relay, instance: a, limit: connections, severity: warning}
            exp_annotations:
              summary: A token has been at its quota of connections for 10 minutes. The relay's log names it.
