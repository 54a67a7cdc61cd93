# Grafana reads this twice: for the data source, and for the dashboard's folder.
apiVersion: 1

datasources:
  - {name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true}

providers:
  - {name: s1q, type: file, options: {path: /etc/grafana/s1q}}
