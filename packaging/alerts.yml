# Alert rules for Prometheus. Add this file to rule_files in prometheus.yml.
#
# increase() misses what a counter has counted before its first scrape, as when a service fails at
# its very first start. So the rules on counters also compare them with their last known value.
groups:
  - name: daemons
    rules:
      - alert: ClusterDaemonUnreachable
        expr: |
          up == 0
          and on (job, instance) last_over_time({__name__=~"failover_up|lockd_locks_held|ha_cluster_scrape_success"}[1w])
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The failover, lockd or clusterinfo on {{ $labels.instance }} cannot be scraped."}

  - name: corosync
    rules:
      - alert: CorosyncDown
        expr: ha_cluster_scrape_success{collector="corosync"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Corosync on {{ $labels.instance }} does not answer."}
      - alert: CorosyncInquorate
        expr: ha_cluster_corosync_quorate == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no quorum."}
      - alert: CorosyncLinkDown
        expr: ha_cluster_corosync_link_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Link {{ $labels.number }} from {{ $labels.instance }} to {{ $labels.node }} is down."}
      - alert: CorosyncVotesMissing
        expr: ha_cluster_corosync_quorum_votes{type="total_votes"} < ignoring (type) ha_cluster_corosync_quorum_votes{type="expected_votes"}
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} lacks the votes of a node or of the quorum device."}
      - alert: CorosyncNotScheduled
        expr: time() - max_over_time(ha_cluster_corosync_last_pause_timestamp_seconds[15m]) < 15 * 60
        labels: {severity: warning}
        annotations: {summary: "Corosync on {{ $labels.instance }} did not get to run for most of a token timeout."}

  - name: failover
    rules:
      - alert: FailoverStuck
        expr: failover_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The failover on {{ $labels.instance }} has not finished its start, or hangs."}
      - alert: FailoverServiceDown
        expr: |
          failover_service_healthy == 0
          unless ignoring (state, node) failover_service_state{state=~"running|disabled"}
          unless ignoring (service) failover_maintenance == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.service }} is not running, as {{ $labels.instance }} sees it."}
      - alert: FailoverServiceUnhealthy
        expr: failover_service_healthy == 0 unless ignoring (service) failover_maintenance == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Failover status on {{ $labels.instance }} tells what is wrong with {{ $labels.service }}."}
      - alert: FailoverServiceFailed
        expr: |
          increase(failover_service_failures_total[15m]) > 0
          or increase(failover_service_stop_failures_total[15m]) > 0
          or failover_service_failures_total > 0 unless failover_service_failures_total == last_over_time(failover_service_failures_total[1h] offset 15m)
          or failover_service_stop_failures_total > 0 unless failover_service_stop_failures_total == last_over_time(failover_service_stop_failures_total[1h] offset 15m)
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.service }} has failed on {{ $labels.instance }}."}
      - alert: FailoverInMaintenance
        expr: failover_maintenance == 1
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "Maintenance is still on, so no service fails over."}

  - name: locks
    rules:
      - alert: FencePending
        expr: failover_fences_pending > 0 or lockd_fences_pending > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} waits for a node to be fenced."}
      - alert: NodeFenced
        expr: |
          increase(failover_fences_total[15m]) > 0
          or increase(lockd_fences_total[15m]) > 0
          or failover_fences_total > 0 unless failover_fences_total == last_over_time(failover_fences_total[1h] offset 15m)
          or lockd_fences_total > 0 unless lockd_fences_total == last_over_time(lockd_fences_total[1h] offset 15m)
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has fenced a node."}
      - alert: LockdNotGranting
        expr: count without (state) (lockd_state{state!="granting"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The lockd on {{ $labels.instance }} does not grant all locks."}
