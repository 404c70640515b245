# Alerting rules for Waybill's /metrics. docs/runbook.md says what to do about each.
# The first group repeats the server's own alerts: use them or alerts.alertmanagers, not both.
groups:
  - name: waybill-deliveries
    rules:
      - alert: WaybillOldestPendingAge
        expr: waybill_oldest_pending_age_seconds > waybill_objective_seconds
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} is past its objective: its oldest pending delivery has waited {{ $value | humanizeDuration }}."

      - alert: WaybillEndpointGone
        expr: waybill_endpoint_gone == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} is paused because its endpoint is gone."

      - alert: WaybillBreakerOpen
        expr: waybill_breaker_open == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of {{ $labels.subscription }} is open."

      # The server judges these five, because they depend on more than its counters show.
      - alert: WaybillAllFailing
        expr: waybill_subscription_alert{kind="all_failing"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Every attempt of {{ $labels.subscription }} is failing."

      - alert: WaybillKeyBlocked
        expr: waybill_subscription_alert{kind="key_blocked"} == 1
        labels: {severity: critical}
        annotations:
          summary: "A key of {{ $labels.subscription }} is blocked."

      - alert: WaybillBacklogUnreadable
        expr: waybill_subscription_alert{kind="backlog_unreadable"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The backlog of {{ $labels.subscription }} cannot be read."

      - alert: WaybillNoConsumer
        expr: waybill_subscription_alert{kind="no_consumer"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has work and no worker."

      - alert: WaybillDeadLettersRising
        expr: waybill_subscription_alert{kind="dead_letters"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has new dead letters."

      - alert: WaybillDuplicates
        expr: increase(waybill_duplicates_total[5m]) >= 100
        for: 1m
        labels: {severity: info}
        annotations:
          summary: "The receiver of {{ $labels.subscription }} is suppressing many duplicates."

      - alert: WaybillSourceFailing
        expr: waybill_source_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} is not bringing messages in."

      - alert: WaybillSourceSetAside
        expr: increase(waybill_source_set_aside_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} has set a message aside."

      - alert: WaybillBackupLag
        expr: waybill_backup_lag_seconds > 30
        labels: {severity: critical}
        annotations:
          summary: "A restore of {{ $labels.instance }} would miss the last {{ $value | humanizeDuration }}."

      - alert: WaybillLowDisk
        expr: >
          waybill_disk_free_bytes < 2 * waybill_disk_reserve_bytes
          or waybill_disk_free_bytes < clamp_max(waybill_disk_size_bytes / 20, 20 * 2^30)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."

  # What a server cannot report about itself.
  - name: waybill-server
    rules:
      - alert: WaybillDown
        expr: up{job="waybill"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: WaybillStoreDown
        expr: waybill_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store."

      - alert: WaybillNamespaceDown
        expr: waybill_namespace_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot load the namespace {{ $labels.namespace }} from its store."

      - alert: WaybillSlowCommits
        expr: histogram_quantile(0.99, rate(waybill_commit_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits are slow in the namespace {{ $labels.namespace }}."
