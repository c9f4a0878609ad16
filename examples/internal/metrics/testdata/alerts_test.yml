# The commands' tests check that they really give each of these series.
rule_files: [../../../../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - name: all is well for five minutes, and then everything fails
    interval: 1m
    input_series:
      - {series: 'ha_cluster_scrape_success{collector="corosync"}', values: 1x5 0x5}
      - {series: 'ha_cluster_corosync_quorate', values: 1x5 0x5}
      - {series: 'ha_cluster_corosync_link_up{node="node2",node_id="2",number="1"}', values: 1x5 0x5}
      - {series: 'ha_cluster_corosync_quorum_votes{type="expected_votes"}', values: 3x11}
      - {series: 'ha_cluster_corosync_quorum_votes{type="total_votes"}', values: 3x5 2x5}
      - {series: 'ha_cluster_corosync_last_pause_timestamp_seconds', values: _x6 330x5}
      - {series: 'failover_up', values: 1x5 0x5}
      - {series: 'failover_maintenance', values: 0x15 1x250}
      - {series: 'failover_service_healthy{service="web"}', values: 1x5 0x54}
      - {series: 'failover_service_state{node="node1",service="web",state="running"}', values: 1x5 stale}
      - {series: 'failover_service_failures_total{service="web"}', values: 0x5 1x5}
      - {series: 'failover_service_stop_failures_total{service="db"}', values: 0x5 1x5}
      - {series: 'failover_fences_pending', values: 0x5 1x5}
      - {series: 'failover_fences_total', values: 0x5 1x5}
      - {series: 'lockd_fences_pending{job="lockd"}', values: 0x5 1x5}
      - {series: 'lockd_fences_total{job="lockd"}', values: 0x5 1x5}
      - {series: 'lockd_state{job="lockd",state="granting"}', values: 1x5 stale}
      - {series: 'lockd_state{job="lockd",state="fencing"}', values: _x6 1x5}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 5m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="CorosyncDown"}', value: 1}
          - {labels: '{alertname="CorosyncInquorate"}', value: 1}
          - {labels: '{alertname="CorosyncLinkDown"}', value: 1}
          - {labels: '{alertname="CorosyncVotesMissing"}', value: 1}
          - {labels: '{alertname="CorosyncNotScheduled"}', value: 1}
          - {labels: '{alertname="FailoverStuck"}', value: 1}
          - {labels: '{alertname="FailoverServiceDown"}', value: 1}
          - {labels: '{alertname="FailoverServiceFailed"}', value: 2}
          - {labels: '{alertname="FencePending"}', value: 2}
          - {labels: '{alertname="NodeFenced"}', value: 2}
          - {labels: '{alertname="LockdNotGranting"}', value: 1}
      # In maintenance a service may be down.
      - {expr: 'ALERTS{alertname=~"FailoverService(Down|Unhealthy)"}', eval_time: 20m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 260m
        exp_samples:
          - {labels: '{alertname="FailoverInMaintenance"}', value: 1}

  - name: a daemon that has died gives no series, and other targets are not ours
    interval: 1m
    input_series:
      - {series: 'failover_up{job="failover"}', values: 1x5 stale}
      - {series: 'lockd_locks_held{job="lockd"}', values: 0x5 stale}
      - {series: 'ha_cluster_scrape_success{job="clusterinfo",collector="corosync"}', values: 1x5 stale}
      - {series: 'up{job="failover"}', values: 1x5 0x200}
      - {series: 'up{job="lockd"}', values: 1x5 0x200}
      - {series: 'up{job="clusterinfo"}', values: 1x5 0x200}
      - {series: 'up{job="printer"}', values: 1x5 0x200}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 5m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 200m
        exp_samples:
          - {labels: '{alertname="ClusterDaemonUnreachable"}', value: 3}

  - name: what happens before the first scrape counts, and only once
    interval: 1m
    input_series:
      - {series: 'failover_service_failures_total{service="web"}', values: _x5 1x10 stale _x2 1x30}
      - {series: 'failover_service_stop_failures_total{service="db"}', values: _x5 1x40}
      - {series: 'failover_fences_total', values: _x5 1x40}
      - {series: 'lockd_fences_total{job="lockd"}', values: _x5 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="FailoverServiceFailed"}', value: 2}
          - {labels: '{alertname="NodeFenced"}', value: 2}
      - {expr: 'count_over_time(ALERTS[15m])', eval_time: 40m}

  - name: a restarted clusterinfo counts fewer pauses, which is no new one
    interval: 1m
    input_series:
      - {series: 'ha_cluster_corosync_pauses_total', values: 12x30 10x10}
      - {series: 'ha_cluster_corosync_last_pause_timestamp_seconds', values: 0x41}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 35m}

  - name: a service that some node cannot take is unhealthy, and not down
    interval: 1m
    input_series:
      - {series: 'failover_service_healthy{service="web"}', values: 0x20}
      - {series: 'failover_service_state{node="node1",service="web",state="running"}', values: 1x20}
      - {series: 'failover_service_healthy{service="db"}', values: 0x20}
      - {series: 'failover_service_state{node="",service="db",state="disabled"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FailoverServiceUnhealthy"}', value: 2}
