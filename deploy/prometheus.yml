global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# Compose gives a service's name one address for each of its containers.
scrape_configs:
  - job_name: clickstream-worker
    dns_sd_configs:
      - { names: [worker, archive, bridge], type: A, port: 9100, refresh_interval: 15s }
  - job_name: clickstream-traffic
    dns_sd_configs:
      - { names: [traffic], type: A, port: 9100, refresh_interval: 15s }
  - job_name: clickstream-collector
    dns_sd_configs:
      - { names: [collector], type: A, port: 9100, refresh_interval: 15s }
  - job_name: clickstream-dashboard
    dns_sd_configs:
      - { names: [dashboard], type: A, port: 8081, refresh_interval: 15s }
