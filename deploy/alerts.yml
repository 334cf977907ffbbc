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
      - alert: ReplayringLearnersStarved
        expr: sum without (call, reason) (rate(replayring_blocked_seconds_total{call="sample"}[2m])) > 0.5
        for: 10m
        annotations:
          summary: "Learners of {{ $labels.table }} wait more than half of the time"
      - alert: ReplayringActorsHeldBack
        expr: sum without (call, reason) (rate(replayring_blocked_seconds_total{call="append"}[2m])) > 0.5
        for: 10m
        annotations:
          summary: "Actors of {{ $labels.table }} wait more than half of the time"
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
