# `max by` makes several supervisors' figures one.
groups:
  - name: convoy
    rules:
      - alert: ConvoySupervisorAbsent
        expr: absent(convoy_runs)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No supervisor answers, so lost runs are not resubmitted.
      - alert: ConvoyServiceUnreachable
        expr: max by (namespace, service) (convoy_reachable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The supervisor cannot reach the {{ $labels.service }}.
      - alert: ConvoyRunsLost
        expr: max by (namespace) (convoy_runs{status="lost"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A lost run is not going again. `convoy show` says what it waits for.
      - alert: ConvoyRunNotStarting
        expr: max by (namespace, run) (convoy_training_attempt) unless max by (namespace, run) (convoy_training_progress_ratio)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has taken no step. Its nodes may not be coming."
      - alert: ConvoyRunStalled
        expr: max by (namespace, run) (convoy_training_idle_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has made no progress for {{ $value | humanizeDuration }}."
      - alert: ConvoyCheckpointOverdue
        expr: >-
          max by (namespace, run) (convoy_training_checkpoint_age_seconds)
          > 2 * max by (namespace, run) (convoy_training_checkpoint_interval_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has stored no checkpoint for {{ $value | humanizeDuration }}."
      - alert: ConvoyWaitingForData
        expr: max by (namespace, run) (avg_over_time(convoy_training_data_wait_ratio[10m])) > 0.3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} waits for data {{ $value | humanizePercentage }} of the time."
      - alert: ConvoyThroughputFell
        expr: >-
          max by (namespace, run) (avg_over_time(convoy_training_images_per_second[15m]))
          < 0.5 * max by (namespace, run) (avg_over_time(convoy_training_images_per_second[3h]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} trains at under half of its earlier speed."
