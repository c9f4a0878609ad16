# All is well for five minutes, and then everything fails. The commands' tests check that
# they really give each of these series.
rule_files: [../../../../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'ha_cluster_scrape_success{collector="corosync"}', values: 1x5 0x5}
      - {series: 'ha_cluster_corosync_quorate', values: 1x5 0x5}
      - {series: 'ha_cluster_corosync_link_up{node="node2",node_id="2",number="1"}', values: 1x5 0x5}
      - {series: 'ha_cluster_corosync_pauses_total', values: 2x5 3x5}
      - {series: 'failover_up', values: 1x5 0x5}
      - {series: 'failover_maintenance', values: 0x15 1x250}
      - {series: 'failover_service_healthy{service="web"}', values: 0x30}
      - {series: 'failover_service_state{node="node1",service="web",state="running"}', values: 1x5 stale}
      - {series: 'failover_service_failures_total{service="web"}', values: 2x5 3x5}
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
          - {labels: '{alertname="CorosyncNotScheduled"}', value: 1}
          - {labels: '{alertname="FailoverStuck"}', value: 1}
          - {labels: '{alertname="FailoverServiceDown"}', value: 1}
          - {labels: '{alertname="FailoverServiceFailed"}', value: 2}
          - {labels: '{alertname="FencePending"}', value: 2}
          - {labels: '{alertname="NodeFenced"}', value: 2}
          - {labels: '{alertname="LockdNotGranting"}', value: 1}
      # In maintenance a service may be down.
      - {expr: 'ALERTS{alertname="FailoverServiceDown"}', eval_time: 20m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 260m
        exp_samples:
          - {labels: '{alertname="FailoverInMaintenance"}', value: 1}
