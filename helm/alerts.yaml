# The chart replaces $OWN with the labels of its pods' series, and $LAG_SECONDS with alerts.lagSeconds.
# docs/monitoring.md has a section for each alert.

- alert: IfnewerDown
  expr: absent(up{$OWN} == 1)
  for: 3m
  labels: {severity: critical}
  annotations:
    summary: No consumer is running, so Redis is falling behind.

- alert: IfnewerServerDown
  expr: min by (server) (ifnewer_server_up{$OWN}) == 0
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: A consumer cannot reach {{ $labels.server }}.

- alert: IfnewerProjectionFailed
  expr: max by (projection) (ifnewer_projection_failed{$OWN}) > 0
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: The projection {{ $labels.projection }} has failed. `ifnewer status` says why.

- alert: IfnewerPartitionStopped
  expr: sum by (projection) (ifnewer_stopped_partitions{$OWN}) > 0
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: A partition of {{ $labels.projection }} has stopped. `ifnewer status` says why.

- alert: IfnewerIncomplete
  expr: sum by (projection) (ifnewer_partitions{$OWN, state="incomplete"}) > 0
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: Redis lacks rows of {{ $labels.projection }}, or holds them under another mapping.

- alert: IfnewerHeldKeys
  expr: sum by (projection, reason) (ifnewer_held_keys{$OWN}) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value }} keys of {{ $labels.projection }} are held as {{ $labels.reason }}. `ifnewer held` lists them."

- alert: IfnewerMostlyStale
  expr: |-
    sum by (projection) (increase(ifnewer_live_records_total{$OWN, outcome="stale"}[10m]))
      > 0.95 * sum by (projection) (increase(ifnewer_live_records_total{$OWN, outcome=~"written|deleted|stale"}[10m]))
      > 20
  for: 15m
  labels: {severity: critical}
  annotations:
    summary: Nearly all new records of {{ $labels.projection }} are refused as stale.

- alert: IfnewerLagging
  expr: max by (projection) (ifnewer_lag_seconds{$OWN}) > $LAG_SECONDS
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.projection }} is {{ $value | humanizeDuration }} behind."

- alert: IfnewerNoPartitions
  expr: sum by (projection) (ifnewer_partitions{$OWN}) == 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: No consumer holds a partition of {{ $labels.projection }}.

- alert: IfnewerRetrying
  expr: |-
    sum by (server) (rate(ifnewer_retries_total{$OWN}[2m])) > 0
      unless on (server) ifnewer_server_up{$OWN} == 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: Requests to {{ $labels.server }} keep failing.

# In these two, the second half sees what a new pod counted before its first scrape.
- alert: IfnewerBadRecords
  expr: |-
    sum by (projection) (
      increase(ifnewer_records_total{$OWN, outcome="bad"}[15m]) > 0
      or (ifnewer_records_total{$OWN, outcome="bad"} unless ifnewer_records_total{$OWN, outcome="bad"} offset 15m)
    ) > 0
  labels: {severity: warning}
  annotations:
    summary: Records of {{ $labels.projection }} were skipped or dead-lettered, so their keys are outdated.

- alert: IfnewerRewound
  expr: |-
    sum by (projection) (
      increase(ifnewer_rewinds_total{$OWN}[15m]) > 0
      or (ifnewer_rewinds_total{$OWN} unless ifnewer_rewinds_total{$OWN} offset 15m)
    ) > 0
  labels: {severity: warning}
  annotations:
    summary: Redis lost writes of {{ $labels.projection }}, which are being read again.
