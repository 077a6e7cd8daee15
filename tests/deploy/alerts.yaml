# When each alert fires and when it must not, for `promtool test rules`. A sample is a minute.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: one pod may go, but not both for long
    interval: 1m
    input_series:
      - series: up{namespace="shop", job="shop-ifnewer", pod="a"}
        values: 1 0x20
      - series: up{namespace="shop", job="shop-ifnewer", pod="b"}
        values: 1x5 0x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerDown", alertstate="firing"}) or vector(0)
        eval_time: 8m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerDown", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a short outage passes, and a long one is one alert
    interval: 1m
    input_series:
      - series: ifnewer_server_up{namespace="shop", job="shop-ifnewer", server="redis"}
        values: 1 0 0 1 1 0x20
      - series: ifnewer_retries_total{namespace="shop", job="shop-ifnewer", server="redis"}
        values: 0 9 18 18 18 27+9x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerServerDown", alertstate="firing"}) or vector(0)
        eval_time: 2m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerServerDown", alertstate="firing"}) or vector(0)
        eval_time: 7m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(ALERTS{alertname="IfnewerRetrying", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 0}]

  - name: a server that is up and refuses
    interval: 1m
    input_series:
      - series: ifnewer_server_up{namespace="shop", job="shop-ifnewer", server="redis"}
        values: 1x20
      - series: ifnewer_retries_total{namespace="shop", job="shop-ifnewer", server="redis"}
        values: 0+9x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerRetrying", alertstate="firing"}) or vector(0)
        eval_time: 5m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerRetrying", alertstate="firing"}) or vector(0)
        eval_time: 6m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a projection that keeps failing in one pod
    interval: 1m
    input_series:
      - series: ifnewer_projection_failed{namespace="shop", job="shop-ifnewer", projection="a", pod="a"}
        values: 0 1 1 0
      - series: ifnewer_projection_failed{namespace="shop", job="shop-ifnewer", projection="a", pod="b"}
        values: 0x3
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerProjectionFailed", alertstate="firing"}) or vector(0)
        eval_time: 1m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerProjectionFailed", alertstate="firing"}) or vector(0)
        eval_time: 2m
        exp_samples: [{labels: "{}", value: 1}]

  - name: stopped and incomplete partitions
    interval: 1m
    input_series:
      - series: ifnewer_stopped_partitions{namespace="shop", job="shop-ifnewer", projection="a"}
        values: 0 1 1 0
      - series: ifnewer_partitions{namespace="shop", job="shop-ifnewer", projection="a", state="incomplete"}
        values: 0 1 1 0
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerPartitionStopped", alertstate="firing"}) or vector(0)
        eval_time: 1m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerPartitionStopped", alertstate="firing"}) or vector(0)
        eval_time: 2m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(ALERTS{alertname="IfnewerPartitionStopped", alertstate="firing"}) or vector(0)
        eval_time: 3m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerIncomplete", alertstate="firing"}) or vector(0)
        eval_time: 1m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerIncomplete", alertstate="firing"}) or vector(0)
        eval_time: 2m
        exp_samples: [{labels: "{}", value: 1}]

  - name: held keys that a resync releases pass, and those that stay do not
    interval: 1m
    input_series:
      - series: ifnewer_held_keys{namespace="shop", job="shop-ifnewer", projection="a", reason="missing_base"}
        values: 0 5 5 0x20
      - series: ifnewer_held_keys{namespace="shop", job="shop-ifnewer", projection="a", reason="foreign"}
        values: 0 1x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerHeldKeys", alertstate="firing"}) or vector(0)
        eval_time: 10m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerHeldKeys", alertstate="firing"}) or vector(0)
        eval_time: 11m
        exp_samples: [{labels: "{}", value: 1}]

  - name: nearly all stale, but not half, a few or a burst
    interval: 1m
    input_series:
      - series: ifnewer_live_records_total{namespace="shop", job="shop-ifnewer", projection="all", outcome="stale"}
        values: 0+99x40
      - series: ifnewer_live_records_total{namespace="shop", job="shop-ifnewer", projection="all", outcome="written"}
        values: 0+1x40
      - series: ifnewer_live_records_total{namespace="shop", job="shop-ifnewer", projection="half", outcome="stale"}
        values: 0+50x40
      - series: ifnewer_live_records_total{namespace="shop", job="shop-ifnewer", projection="half", outcome="written"}
        values: 0+50x40
      - series: ifnewer_live_records_total{namespace="shop", job="shop-ifnewer", projection="few", outcome="stale"}
        values: 0+1x40
      - series: ifnewer_live_records_total{namespace="shop", job="shop-ifnewer", projection="burst", outcome="stale"}
        values: 0 9000x40
      - series: ifnewer_live_records_total{namespace="shop", job="shop-ifnewer", projection="burst", outcome="written"}
        values: 0+1x40
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerMostlyStale", alertstate="firing"}) or vector(0)
        eval_time: 15m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerMostlyStale", alertstate="firing"}) or vector(0)
        eval_time: 16m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(ALERTS{alertname="IfnewerMostlyStale", alertstate="firing"}) or vector(0)
        eval_time: 40m
        exp_samples: [{labels: "{}", value: 1}]

  - name: lag that lasts
    interval: 1m
    input_series:
      - series: ifnewer_lag_seconds{namespace="shop", job="shop-ifnewer", projection="a"}
        values: 0 90 90 60 61x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerLagging", alertstate="firing"}) or vector(0)
        eval_time: 8m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerLagging", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a pod may stand by, but not all
    interval: 1m
    input_series:
      - series: ifnewer_partitions{namespace="shop", job="shop-ifnewer", projection="a", pod="a"}
        values: 0x20
      - series: ifnewer_partitions{namespace="shop", job="shop-ifnewer", projection="a", pod="b"}
        values: 3x20
      - series: ifnewer_partitions{namespace="shop", job="shop-ifnewer", projection="b", pod="a"}
        values: 0x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerNoPartitions", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerNoPartitions", alertstate="firing"}) or vector(0)
        eval_time: 15m
        exp_samples: [{labels: "{}", value: 1}]

  - name: one bad record is told for a quarter of an hour
    interval: 1m
    input_series:
      - series: ifnewer_records_total{namespace="shop", job="shop-ifnewer", projection="a", outcome="bad"}
        values: 0x20 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerBadRecords", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="IfnewerBadRecords", alertstate="firing"}) or vector(0)
        eval_time: 21m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(ALERTS{alertname="IfnewerBadRecords", alertstate="firing"}) or vector(0)
        eval_time: 37m
        exp_samples: [{labels: "{}", value: 0}]

  - name: a rewind before the first scrape is told too
    interval: 1m
    input_series:
      - series: ifnewer_rewinds_total{namespace="shop", job="shop-ifnewer", projection="a"}
        values: _x5 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="IfnewerRewound", alertstate="firing"}) or vector(0)
        eval_time: 5m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(ALERTS{alertname="IfnewerRewound", alertstate="firing"}) or vector(0)
        eval_time: 21m
        exp_samples: [{labels: "{}", value: 0}]
