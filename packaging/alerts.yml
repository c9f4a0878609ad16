# Alert rules for Prometheus. Add this file to rule_files in prometheus.yml.
groups:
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
      - alert: CorosyncNotScheduled
        expr: increase(ha_cluster_corosync_pauses_total[15m]) > 0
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
          unless ignoring (state, node) failover_service_state{state="running"}
          unless ignoring (service) failover_maintenance == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.service }} is not running, as {{ $labels.instance }} sees it."}
      - alert: FailoverServiceFailed
        expr: increase(failover_service_failures_total[15m]) > 0 or increase(failover_service_stop_failures_total[15m]) > 0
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
        expr: increase(failover_fences_total[15m]) > 0 or increase(lockd_fences_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has fenced a node."}
      - alert: LockdNotGranting
        expr: count without (state) (lockd_state{state!="granting"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The lockd on {{ $labels.instance }} does not grant all locks."}
