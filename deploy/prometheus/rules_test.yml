# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: only a subscription past its objective is old
    interval: 1m
    input_series:
      - {series: 'waybill_oldest_pending_age_seconds{subscription="warehouse"}', values: 0+60x10}
      - {series: 'waybill_objective_seconds{subscription="warehouse"}', values: 120x10}
      - {series: 'waybill_oldest_pending_age_seconds{subscription="busy"}', values: 5x10}
      - {series: 'waybill_objective_seconds{subscription="busy"}', values: 120x10}
      - {series: 'waybill_oldest_pending_age_seconds{subscription="no-objective"}', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: WaybillOldestPendingAge}
      - eval_time: 5m
        alertname: WaybillOldestPendingAge
        exp_alerts:
          - exp_labels: {severity: critical, subscription: warehouse}
            exp_annotations: {summary: "warehouse is past its objective: its oldest pending delivery has waited 5m 0s."}

  - name: a gone endpoint fires at once, and a breaker only if it stays open
    interval: 1m
    input_series:
      - {series: 'waybill_endpoint_gone{subscription="school"}', values: 0 0 1}
      - {series: 'waybill_breaker_open{subscription="warehouse"}', values: 0 1 1}
      - {series: 'waybill_breaker_open{subscription="blip"}', values: 0 0 1}
    alert_rule_test:
      - eval_time: 2m
        alertname: WaybillEndpointGone
        exp_alerts:
          - exp_labels: {severity: critical, subscription: school}
            exp_annotations: {summary: school is paused because its endpoint is gone.}
      - eval_time: 2m
        alertname: WaybillBreakerOpen
        exp_alerts:
          - exp_labels: {severity: warning, subscription: warehouse}
            exp_annotations: {summary: The breaker of warehouse is open.}

  - name: what the server judges fires and resolves with it
    interval: 1m
    input_series:
      - {series: 'waybill_subscription_alert{subscription="a",kind="all_failing",severity="critical"}', values: _ 1 stale}
      - {series: 'waybill_subscription_alert{subscription="b",kind="key_blocked",severity="critical"}', values: _ 1 stale}
      - {series: 'waybill_subscription_alert{subscription="c",kind="no_consumer",severity="warning"}', values: _ 1 stale}
      - {series: 'waybill_subscription_alert{subscription="d",kind="dead_letters",severity="warning"}', values: _ 1 stale}
    alert_rule_test:
      - eval_time: 1m
        alertname: WaybillAllFailing
        exp_alerts:
          - exp_labels: {severity: critical, subscription: a, kind: all_failing}
            exp_annotations: {summary: Every attempt of a is failing.}
      - eval_time: 1m
        alertname: WaybillKeyBlocked
        exp_alerts:
          - exp_labels: {severity: critical, subscription: b, kind: key_blocked}
            exp_annotations: {summary: A key of b is blocked.}
      - eval_time: 1m
        alertname: WaybillNoConsumer
        exp_alerts:
          - exp_labels: {severity: warning, subscription: c, kind: no_consumer}
            exp_annotations: {summary: c has work and no worker.}
      - eval_time: 1m
        alertname: WaybillDeadLettersRising
        exp_alerts:
          - exp_labels: {severity: warning, subscription: d, kind: dead_letters}
            exp_annotations: {summary: d has new dead letters.}
      - {eval_time: 2m, alertname: WaybillDeadLettersRising}

  - name: a few duplicates are normal
    interval: 1m
    input_series:
      - {series: 'waybill_duplicates_total{subscription="email"}', values: 0+50x10}
      - {series: 'waybill_duplicates_total{subscription="school"}', values: 0+2x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: WaybillDuplicates
        exp_alerts:
          - exp_labels: {severity: info, subscription: email}
            exp_annotations: {summary: The receiver of email is suppressing many duplicates.}

  - name: a backup that is a second behind is not late
    interval: 1m
    input_series:
      - {series: 'waybill_backup_lag_seconds{instance="late"}', values: 0+60x3}
      - {series: 'waybill_backup_lag_seconds{instance="well"}', values: 1x3}
    alert_rule_test:
      - eval_time: 2m
        alertname: WaybillBackupLag
        exp_alerts:
          - exp_labels: {severity: critical, instance: late}
            exp_annotations: {summary: A restore of late would miss the last 2m 0s.}

  - name: a large disk is not low at a twentieth
    interval: 1m
    input_series:
      - {series: 'waybill_disk_free_bytes{instance="small"}', values: 805306368x3}
      - {series: 'waybill_disk_size_bytes{instance="small"}', values: 1e10x3}
      - {series: 'waybill_disk_reserve_bytes{instance="small"}', values: 536870912x3}
      - {series: 'waybill_disk_free_bytes{instance="large"}', values: 1e11x3}
      - {series: 'waybill_disk_size_bytes{instance="large"}', values: 1e13x3}
      - {series: 'waybill_disk_reserve_bytes{instance="large"}', values: 536870912x3}
    alert_rule_test:
      - eval_time: 2m
        alertname: WaybillLowDisk
        exp_alerts:
          - exp_labels: {severity: critical, instance: small}
            exp_annotations: {summary: small has 768MiB of disk left.}

  - name: the server itself
    interval: 1m
    input_series:
      - {series: 'up{job="waybill",instance="a"}', values: 1 0x15}
      - {series: 'up{job="other",instance="b"}', values: 0x16}
      - {series: 'waybill_store_up{instance="d"}', values: 1 0x15}
      - {series: 'waybill_store_up{instance="blip"}', values: 1 1 1 0 1}
      - {series: 'waybill_namespace_up{instance="c",namespace="default"}', values: 1 0x15}
      - {series: 'waybill_commit_duration_seconds_bucket{namespace="slow",le="0.25"}', values: 0+90x16}
      - {series: 'waybill_commit_duration_seconds_bucket{namespace="slow",le="1"}', values: 0+100x16}
      - {series: 'waybill_commit_duration_seconds_bucket{namespace="slow",le="+Inf"}', values: 0+100x16}
      - {series: 'waybill_commit_duration_seconds_bucket{namespace="quick",le="0.25"}', values: 0+100x16}
      - {series: 'waybill_commit_duration_seconds_bucket{namespace="quick",le="+Inf"}', values: 0+100x16}
    alert_rule_test:
      - eval_time: 3m
        alertname: WaybillDown
        exp_alerts:
          - exp_labels: {severity: critical, job: waybill, instance: a}
            exp_annotations: {summary: a cannot be scraped.}
      - eval_time: 3m
        alertname: WaybillStoreDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: d}
            exp_annotations: {summary: d cannot use its store.}
      - eval_time: 3m
        alertname: WaybillNamespaceDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: c, namespace: default}
            exp_annotations: {summary: c cannot load the namespace default from its store.}
      - eval_time: 15m
        alertname: WaybillSlowCommits
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slow}
            exp_annotations: {summary: Commits are slow in the namespace slow.}

  - name: a source fires if it stays down, and when it sets a message aside
    interval: 1m
    input_series:
      - {series: 'waybill_source_up{source="orders"}', values: 1 0 0}
      - {series: 'waybill_source_up{source="blip"}', values: 1 0 1}
      - {series: 'waybill_source_set_aside_total{source="orders"}', values: 0 0 1}
      - {series: 'waybill_source_set_aside_total{source="blip"}', values: 4 4 4}
    alert_rule_test:
      - eval_time: 2m
        alertname: WaybillSourceFailing
        exp_alerts:
          - exp_labels: {severity: critical, source: orders}
            exp_annotations: {summary: "The source orders is not bringing messages in."}
      - eval_time: 2m
        alertname: WaybillSourceSetAside
        exp_alerts:
          - exp_labels: {severity: warning, source: orders}
            exp_annotations: {summary: "The source orders has set a message aside."}
