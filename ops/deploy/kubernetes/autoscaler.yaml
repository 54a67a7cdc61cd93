apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: s1q-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: s1q-worker}
  minReplicas: 1 # it is the workers that report how long jobs wait
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric: {name: s1q_live_wait_seconds} # see prometheus-adapter.yaml
        target: {type: Value, value: 50m} # bulk work fills whatever is left, and never counts
  behavior:
    scaleUp: {stabilizationWindowSeconds: 30}
    # Every change moves episodes away from their caches.
    scaleDown: {stabilizationWindowSeconds: 600}
