# docs/howto/operating.md says what to do for each alert.
groups:
  - name: relay
    rules:
      - alert: RelayDown
        expr: up{job="relay"} == 0 or absent(up{job="relay"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The relay does not answer, so no approval can be decided.

      - alert: RelayNotWritable
        expr: relay_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The relay cannot make records durable. Its /readyz says why.

      - alert: RelayDiskLow
        expr: relay_disk_free_bytes / relay_disk_size_bytes < 0.1 or relay_disk_free_bytes < 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The journal's disk has less than a tenth, or less than 1 GiB, free.

      - alert: RelayApprovalWaitingTooLong
        expr: relay_approval_oldest_pending_seconds > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: An approval has waited for more than 15 minutes.

      - alert: RelayDecisionUndelivered
        expr: relay_decision_oldest_undelivered_seconds > 10 * 60
        labels: {severity: warning}
        annotations:
          summary: A decision was made over 10 minutes ago, and its harness has not confirmed it.

      - alert: RelayRejectsRising
        expr: increase(relay_rejected_total[10m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Publishers keep sending lines that are no events.

      - alert: RelayViewerFarBehind
        expr: relay_viewer_lag_records > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A viewer has been more than 10,000 records behind for 10 minutes.

      - alert: RelayJournalDamaged
        expr: relay_journal_damage_total > 0
        labels: {severity: critical}
        annotations:
          summary: The relay met damaged records. Run relay verify.

      - alert: RelayReloadFailed
        expr: relay_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The settings or the certificate were refused, and the next start would fail.

      - alert: RelayTokenExpiresSoon
        expr: relay_auth_next_expiry_seconds < 3 * 86400
        labels: {severity: info}
        annotations:
          summary: A token that has not been rotated expires within three days.

      - alert: RelayTokenAtQuota
        expr: relay_quota_used_ratio >= 1 or increase(relay_quota_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A token has been at its quota of {{ $labels.limit }} for 10 minutes. The relay's log names it.
