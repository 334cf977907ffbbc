# Examples. The thresholds suit a run of days that saves every ten minutes.
groups:
  - name: replayring
    rules:
      - alert: ReplayringDown
        expr: up{job="replayring"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: ReplayringNoNewSteps
        expr: rate(replayring_appended_steps_total[2m]) == 0 and rate(replayring_sampled_slices_total[2m]) > 0
        for: 5m
        annotations:
          summary: "Learners train on {{ $labels.table }}, but no actor adds to it"
      - alert: ReplayringNothingSampled
        expr: rate(replayring_sampled_slices_total[2m]) == 0 and (replayring_writers > 0 or replayring_learners > 0)
        for: 10m
        annotations:
          summary: "{{ $labels.table }} has clients, but no batch is drawn; replayring top says why"
      - alert: ReplayringQueueDropping
        expr: increase(replayring_dropped_slices_total[5m]) > 0
        annotations:
          summary: "A queue of {{ $labels.table }} lost slices before they were read"
      - alert: ReplayringWriterLost
        expr: increase(replayring_expired_leases_total[5m]) > 0
        annotations:
          summary: "A writer of {{ $labels.table }} went silent"
      - alert: ReplayringCheckpointFailed
        expr: increase(replayring_checkpoint_failures_total[30m]) > 0
        annotations:
          summary: "{{ $labels.instance }} could not save; see its log"
      - alert: ReplayringCheckpointOld
        expr: replayring_checkpoint_age_seconds > 1800
        annotations:
          summary: "A crash of {{ $labels.instance }} would lose {{ $value | humanizeDuration }} of steps"
      - alert: ReplayringMemoryNearLimit
        expr: replayring_memory_stored_bytes / replayring_memory_limit_bytes > 0.95
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} may refuse new tables or weights"
