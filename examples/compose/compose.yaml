# PostgreSQL -> Debezium -> Kafka -> ifnewer -> Redis, to try out. See docs/deploy.md.
name: ifnewer

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: example
    volumes:
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
    healthcheck:
      # Over TCP, which opens only once shop.sql has run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 5s
      timeout: 20s
      retries: 30

  debezium:
    image: quay.io/debezium/connect:3.6
    environment:
      BOOTSTRAP_SERVERS: kafka:9092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: connect-configs
      OFFSET_STORAGE_TOPIC: connect-offsets
      STATUS_STORAGE_TOPIC: connect-statuses
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  # Registers the connector, and exits.
  connector:
    image: curlimages/curl:8.11.1
    command: >-
      --fail --silent --show-error --retry 90 --retry-delay 2 --retry-all-errors
      --request PUT --json @/connector.json http://debezium:8083/connectors/shop/config
    volumes:
      - ./connector.json:/connector.json:ro
    depends_on: [debezium]

  redis:
    image: redis:8
    ports: ["127.0.0.1:6379:6379"]

  ifnewer:
    build: ../..
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 20s
    volumes:
      - ./ifnewer.toml:/etc/ifnewer/ifnewer.toml:ro
    ports: ["127.0.0.1:9464:9464"]
    depends_on: [kafka, redis]
