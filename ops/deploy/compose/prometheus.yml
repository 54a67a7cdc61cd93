global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: s1q
    dns_sd_configs: # one address for each replica of the worker
      - {names: [worker], type: A, port: 9464}
