# A fleet on one host: three NATS nodes, a GPU worker, the gateway, Prometheus and Grafana.
# It has been validated but not run. docs/deploying.md has the steps, and the .env that it needs.
name: s1q

x-nats: &nats
  image: nats:2.15-alpine
  command: [--config, /etc/nats/nats.conf]
  restart: unless-stopped

x-nats-environment: &nats-environment
  NATS_LISTEN: 0.0.0.0:4222
  NATS_CLUSTER_LISTEN: 0.0.0.0:6222
  NATS_ROUTES: '["nats://nats-1:6222", "nats://nats-2:6222", "nats://nats-3:6222"]'
  NATS_STORE: '"/data"'
  NATS_AGENT_PASSWORD: '"${AGENT_PASSWORD:?set it in .env}"'
  NATS_GATEWAY_PASSWORD: '"${GATEWAY_PASSWORD:?set it in .env}"'
  NATS_WORKER_PASSWORD: '"${WORKER_PASSWORD:?set it in .env}"'
  NATS_OPERATOR_PASSWORD: '"${OPERATOR_PASSWORD:?set it in .env}"'

x-nats-files:
  - &nats-conf ./nats.conf:/etc/nats/nats.conf:ro
  - &permissions ../nats/permissions.conf:/etc/nats/permissions.conf:ro

x-s1q: &s1q
  image: s1q
  pull_policy: never # the pull service builds it

x-broker: &broker
  S1Q_NATS: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-1}
    volumes: [*nats-conf, *permissions, "nats-1:/data"]
    ports: ["127.0.0.1:4222:4222"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-2}
    volumes: [*nats-conf, *permissions, "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-3}
    volumes: [*nats-conf, *permissions, "nats-3:/data"]

  pull:
    <<: *s1q
    build: {context: ../../.., dockerfile: ops/deploy/Dockerfile}
    command: [pull]
    environment: [HF_TOKEN, NVIDIA_VISIBLE_DEVICES=void] # the image's own value would take every GPU
    volumes: ["models:/var/lib/s1q"]

  worker:
    <<: *s1q
    command: [worker]
    environment:
      <<: *broker
      S1Q_NATS_USER: worker
      S1Q_NATS_PASSWORD: ${WORKER_PASSWORD}
      S1Q_DEVICE: cuda
      S1Q_HTTP: 0.0.0.0:9464
    volumes: ["models:/var/lib/s1q"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    depends_on:
      pull: {condition: service_completed_successfully}
    stop_grace_period: 45s # longer than worker.drain_timeout
    restart: unless-stopped

  gateway:
    <<: *s1q
    command: [gateway]
    environment:
      <<: *broker
      S1Q_NATS_USER: gateway
      S1Q_NATS_PASSWORD: ${GATEWAY_PASSWORD}
      S1Q_HTTP: 0.0.0.0:8080
      NVIDIA_VISIBLE_DEVICES: void
      S1Q_GATEWAY_KEYS: ${GATEWAY_KEY:?set it in .env}
    ports: ["127.0.0.1:8080:8080"]
    depends_on: [worker] # so that it stops first
    stop_grace_period: 75s # longer than gateway.timeout
    restart: unless-stopped

  prometheus:
    secrets: [gateway_key]
    image: prom/prometheus
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
    volumes:
      - ./grafana.yml:/etc/grafana/provisioning/datasources/s1q.yml:ro
      - ./grafana.yml:/etc/grafana/provisioning/dashboards/s1q.yml:ro
      - ../grafana:/etc/grafana/s1q:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  nats-1:
  nats-2:
  nats-3:
  models:
  prometheus:

secrets:
  gateway_key: {environment: GATEWAY_KEY} # for the gateway's metrics
