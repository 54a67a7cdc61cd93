# These manifests have not run on a cluster.
# docs/deploying.md lists what they need: NATS, a Secret, and KEDA for autoscaler.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [worker.yaml, gateway.yaml, autoscaler.yaml]

images:
  - {name: s1q, newName: registry.example/s1q, newTag: latest}

configMapGenerator:
  - name: s1q
    literals:
      - S1Q_NATS=nats://nats:4222
      - S1Q_WORKER_DRAIN_TIMEOUT=30s
      - S1Q_GATEWAY_TIMEOUT=60s
