# Adds a tracking plan to docker-compose.yml. See docs/deployment.md.
x-planned: &planned
  environment:
    CLICKSTREAM_TRACKING_PLAN__PATH: /etc/clickstream/plan
    CLICKSTREAM_TRACKING_PLAN__MODE: ${CLICKSTREAM_TRACKING_PLAN__MODE:-}
  volumes:
    - type: bind
      source: ${CLICKSTREAM_TRACKING_PLAN__PATH:-./plan}
      target: /etc/clickstream/plan
      read_only: true

services:
  collector: *planned
  worker: *planned
  archive: *planned
  bridge: *planned
  dashboard: *planned
