# Each Prometheus job is taken to be one fleet. Every worker reports the whole queue, hence max.
groups:
  - name: s1q
    rules:
      - alert: S1qNoWorker
        expr: max by (job) (last_over_time(s1q_worker_ready[1d])) * 0 unless max by (job) (s1q_worker_ready) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is taking jobs. Run s1q status, and s1q doctor on a worker's machine.

      - alert: S1qWorkerNotReady
        expr: s1q_worker_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs but takes no jobs. It may have lost the broker."

      - alert: S1qJobsWaiting
        expr: max by (job, kind) (s1q_queue_oldest_job_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A job of kind {{ $labels.kind }} has waited over 30 s. The queue is paused, or short of workers."

      - alert: S1qJobsFailing
        expr: sum by (job) (increase(s1q_jobs_total{outcome="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs failed through no fault in their form. Read the workers' logs.

      - alert: S1qDeadlinesMissed
        expr: |
          sum by (job) (rate(s1q_jobs_total{outcome="deadline_exceeded"}[5m]))
            / sum by (job) (rate(s1q_jobs_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of jobs miss their deadline. Add workers.

      - alert: S1qDeadLetters
        expr: max by (job) (s1q_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs were set aside after using up their deliveries. Run s1q dead list.

      - alert: S1qRedeliveries
        expr: sum by (job) (rate(s1q_redelivered_jobs_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs keep being delivered again. Workers are crashing, or losing the broker.
