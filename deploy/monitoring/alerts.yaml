# Prometheus' alert rules. They expect a scrape job for each cell, whose name starts with "muster".
groups:
  - name: muster
    rules:
      - alert: MusterReplicaDown
        expr: up{job=~"muster.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: If it runs, check that the scrape's user has the permission view_cluster.
      - alert: MusterReplicaNotReady
        expr: muster_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot append, or has stopped folding."
          description: Its /readyz and its log have the cause. It recovers by itself once that is gone.
      - alert: MusterRoleVacant
        expr: max by (job, role) (muster_role_replicas) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} holds the role {{ $labels.role }} and makes progress."
          description: Start one with that role. If the cell is meant to go without it, silence this alert for that role.
      - alert: MusterRoleBehind
        expr: max by (job, role) (muster_role_behind_seconds) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work has waited for the {{ $labels.role }} of {{ $labels.job }} for {{ $value | humanizeDuration }}."
          description: muster status shows who holds it and how many records it is behind. That replica's log has any error.
      - alert: MusterPruningHeldBack
        expr: max by (job, waits_for) (muster_pruning_overdue_seconds) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pruning in {{ $labels.job }} waits for the {{ $labels.waits_for }}."
          description: Every replica's state grows until that has caught up.
      - alert: MusterRecovering
        expr: max by (job) (muster_recovering) == 1
        labels: {severity: critical}
        annotations:
          summary: "The journal of {{ $labels.job }} was restored, and nothing is scheduled."
          description: Run muster recovery to see what is in doubt, and then muster recovery resume.
      - alert: MusterClockJumped
        expr: max by (job) (abs(muster_log_clock_ahead_seconds)) >= 10
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The log's clock of {{ $labels.job }} is {{ $value | humanizeDuration }} off the journal's time."
          description: Deadlines hold meanwhile. Correct the clock of the broker, or of the server with the embedded log.
      - alert: MusterTurningAway
        expr: increase(muster_turned_away_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has met its limit on {{ $labels.cause }}."
          description: Some client opens too many connections, sends too much at once, or stalls. Others are served meanwhile.
      - alert: MusterJobsRetrying
        expr: sum by (job) (increase(muster_retries_total[1m])) > 2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Jobs of {{ $labels.job }} keep failing and running again."
          description: muster explain gives the last cause of each.
      - alert: MusterLogUnreachable
        expr: muster_log_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the journal."
          description: It can neither accept nor schedule jobs. Check the brokers and the network to them.
      - alert: MusterAppendsFailing
        expr: increase(muster_append_failures_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Appends of {{ $labels.instance }} keep failing."
          description: Its log has the cause. Check the topic's replicas, or the disk of an embedded log.
      - alert: MusterIngestLagging
        expr: min_over_time(muster_ingest_lag_records[5m]) > 1000
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been over 1,000 records behind for five minutes."
          description: Its reads and writes wait for the fold. Check its CPU and its disk.
      - alert: MusterRoundsSlow
        expr: histogram_quantile(0.9, rate(muster_round_seconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the rounds on {{ $labels.instance }} take over a second."
          description: Jobs start that much later. Check its CPU, or lower maxDecisionsPerRound.
      - alert: MusterNothingScheduled
        expr: |
          max by (job) (muster_jobs{state="queued"}) > 0
          and sum by (job) (muster_queue_leased_jobs) == 0
          and sum by (job) (increase(muster_placements_total[5m])) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Jobs of {{ $labels.job }} wait, and none runs."
          description: Run muster explain on one of them, and muster status to see which replica schedules.
      - alert: MusterExecutorSilent
        expr: max by (job) (muster_executors{state="silent"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "An executor of {{ $labels.job }} is silent."
          description: It has left a lease unanswered, or given no sign of life. Its nodes take no jobs, and its runs expire after leaseTimeoutSeconds. muster nodes names it.
      - alert: MusterQueueStarved
        expr: |
          max by (job, pool, queue) (muster_queue_share_ratio / muster_queue_fair_share_ratio) < 0.5
          and on (job, queue) muster_queue_queued_jobs > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Queue {{ $labels.queue }} has waited for an hour with under half of its share of {{ $labels.pool }}."
          description: Others' jobs may not be preemptible, or its own may not fit. muster explain says which.
      - alert: MusterNotSigning
        expr: increase(muster_signing_failures_total[2m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not sign the journal's heads."
          description: Its journal may contradict a head that was signed before. muster status has the cause.
      - alert: MusterCheckpointsFailing
        expr: increase(muster_checkpoint_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not write a checkpoint."
          description: A new replica folds more of the journal until one succeeds. The replica's log has the cause.
      - alert: MusterArchiveFailing
        expr: muster_archive_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write the archive, or has found it damaged."
          description: muster status on that replica has the cause. The cell goes on, and its log drops nothing that the archive lacks.
      - alert: MusterArchiveBehind
        expr: muster_archive_behind_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.job }} has lacked records for {{ $value | humanizeDuration }}."
          description: Losing the log would lose those. Check the store's speed, or raise this limit above --archive-interval.
