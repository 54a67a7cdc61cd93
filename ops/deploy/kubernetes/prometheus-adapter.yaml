# Values for the prometheus-adapter Helm chart, which gives the autoscaler its metric.
rules:
  external:
    - seriesQuery: s1q_served_queued_seconds_count{namespace!=""}
      name: {matches: .*, as: s1q_live_wait_seconds}
      resources:
        overrides:
          namespace: {resource: namespace}
      # The mean wait of live jobs over a minute, and 0 when there were none.
      metricsQuery: >-
        sum(rate(s1q_served_queued_seconds_sum{priority="live",<<.LabelMatchers>>}[1m]))
        / (sum(rate(s1q_served_queued_seconds_count{priority="live",<<.LabelMatchers>>}[1m])) > 0) or vector(0)
    # For autoscalers that follow the number of live jobs.
    - seriesQuery: s1q_queue_jobs{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      # Every worker reports the whole queue, so their figures must not be added up.
      metricsQuery: sum(max by (kind) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m])))
