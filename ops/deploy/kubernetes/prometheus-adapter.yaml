# Values for the prometheus-adapter Helm chart, which gives the autoscaler its metric.
rules:
  external:
    - seriesQuery: s1q_queue_jobs{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      # Every worker reports the whole queue, so their figures must not be added up.
      metricsQuery: sum(max by (kind) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m])))
