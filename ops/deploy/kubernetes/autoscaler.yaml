apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: s1q-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: s1q-worker}
  minReplicas: 1 # it is the workers that report the queue's depth
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric: {name: s1q_queue_jobs} # see prometheus-adapter.yaml
        target: {type: AverageValue, averageValue: "32"} # jobs without a result, for each worker
  behavior:
    scaleUp: {stabilizationWindowSeconds: 30}
    # Every change moves episodes away from their caches.
    scaleDown: {stabilizationWindowSeconds: 600}
