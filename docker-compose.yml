# The whole pipeline on one machine, without TLS. See docs/deployment.md.
name: clickstream

x-broker: &broker
  image: apache/kafka:4.4.0
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    # Sends an ApiVersions request and waits for the answer. Kafka's own tools would start a JVM each time.
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9092 && printf '\0\0\0\12\0\22\0\0\0\0\0\1\377\377' >&3 && read -r -n 1 -t 3 -u 3
    interval: 5s
    timeout: 5s
    retries: 6
    start_period: 2m

# The image drops its default settings once any is set, so all are here.
x-broker-settings: &broker-settings
  CLUSTER_ID: Y2xpY2tzdHJlYW0tZGVtbw
  KAFKA_HEAP_OPTS: -Xmx512m
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:9093,2@kafka-2:9093,3@kafka-3:9093
  KAFKA_LISTENERS: INTERNAL://:9092,CONTROLLER://:9093,HOST://:9094
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 3
  KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 3

x-clickstream: &clickstream
  build: .
  init: true
  environment: &settings
    CLICKSTREAM_KAFKA__BOOTSTRAP_SERVERS: kafka-1:9092,kafka-2:9092,kafka-3:9092
    CLICKSTREAM_STORE__URL: postgresql://clickstream:${POSTGRES_PASSWORD:-clickstream}@postgres:5432/clickstream
    CLICKSTREAM_WORKER__HOST: 0.0.0.0
    CLICKSTREAM_WORKER__PORT: 9100
    CLICKSTREAM_LOG_FORMAT: json
    CLICKSTREAM_BRIDGES: ${CLICKSTREAM_BRIDGES:-}
    CLICKSTREAM_VISITOR_KEY: ${CLICKSTREAM_VISITOR_KEY:-}
    CLICKSTREAM_ERASURE_KEY: ${CLICKSTREAM_ERASURE_KEY:-}
    CLICKSTREAM_TIMEZONE: ${CLICKSTREAM_TIMEZONE:-}
    CLICKSTREAM_REDACT: ${CLICKSTREAM_REDACT:-}
    CLICKSTREAM_COLLECTOR__SOURCES: ${CLICKSTREAM_COLLECTOR__SOURCES:-}
    CLICKSTREAM_COLLECTOR__TRUSTED_PROXIES: ${CLICKSTREAM_COLLECTOR__TRUSTED_PROXIES:-}

x-long-running: &long-running
  <<: *clickstream
  restart: unless-stopped
  stop_grace_period: 30s # Longer than shutdown_timeout.
  healthcheck: &ready
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/health/ready')"]
    interval: 10s
    timeout: 5s
    start_period: 1m

services:
  kafka-1:
    <<: *broker
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka-1:9092,CONTROLLER://kafka-1:9093,HOST://127.0.0.1:19091
    ports: ["127.0.0.1:19091:9094"]
    volumes: ["kafka-1:/var/lib/kafka/data"]

  kafka-2:
    <<: *broker
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka-2:9092,CONTROLLER://kafka-2:9093,HOST://127.0.0.1:19092
    ports: ["127.0.0.1:19092:9094"]
    volumes: ["kafka-2:/var/lib/kafka/data"]

  kafka-3:
    <<: *broker
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka-3:9092,CONTROLLER://kafka-3:9093,HOST://127.0.0.1:19093
    ports: ["127.0.0.1:19093:9094"]
    volumes: ["kafka-3:/var/lib/kafka/data"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: clickstream
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-clickstream}
      POSTGRES_DB: clickstream
    healthcheck:
      # Over TCP, since the server that the image runs while it initialises answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=clickstream]
      interval: 5s
      timeout: 5s
      start_period: 1m
    ports: ["127.0.0.1:15432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]

  topics:
    <<: *clickstream
    command: [topics, apply]
    depends_on:
      kafka-1: { condition: service_healthy }
      kafka-2: { condition: service_healthy }
      kafka-3: { condition: service_healthy }

  migrate:
    <<: *clickstream
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  traffic:
    <<: *long-running
    command: [simulate, --rate, "200", --port, "9100"]
    depends_on:
      topics: { condition: service_completed_successfully }

  collector:
    <<: *long-running
    command: [collect]
    environment:
      <<: *settings
      CLICKSTREAM_COLLECTOR__HOST: 0.0.0.0
      CLICKSTREAM_COLLECTOR__PORT: 8080
      CLICKSTREAM_COLLECTOR__METRICS_PORT: 9100
      CLICKSTREAM_COLLECTOR__OPEN: "true" # Its port is published on loopback only. Before changing that, add keys.
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["spool:/home/clickstream"]

  worker:
    <<: *long-running
    command: [work, metrics]
    deploy: { replicas: 2 }
    volumes: ["archive:/home/clickstream"] # For queries, `replay` and `verify`.
    depends_on:
      topics: { condition: service_completed_successfully }
      migrate: { condition: service_completed_successfully }

  archive:
    <<: *long-running
    command: [work, archive]
    volumes: ["archive:/home/clickstream"]
    depends_on:
      topics: { condition: service_completed_successfully }
      migrate: { condition: service_completed_successfully }

  bridge:
    <<: *long-running
    command: [bridge] # Every entry of CLICKSTREAM_BRIDGES. See docs/bridge.md.
    profiles: [bridge]
    depends_on:
      topics: { condition: service_completed_successfully }
      migrate: { condition: service_completed_successfully }

  dashboard:
    <<: *long-running
    command: [dashboard]
    environment:
      <<: *settings
      CLICKSTREAM_DASHBOARD__HOST: 0.0.0.0
      CLICKSTREAM_DASHBOARD__PORT: 8081
      CLICKSTREAM_DASHBOARD__PASSWORD: ${DASHBOARD_PASSWORD:-clickstream}
    healthcheck:
      <<: *ready
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/health/ready')"]
    ports: ["127.0.0.1:8081:8081"]
    volumes: ["archive:/home/clickstream"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy:/etc/prometheus:ro", "prometheus:/prometheus"]

volumes:
  archive:
  kafka-1:
  kafka-2:
  kafka-3:
  postgres:
  prometheus:
  spool:
