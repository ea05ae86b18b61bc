# Kafka and the ledger's services on one machine:
#
#   LEDGER_PASSPHRASE=... docker compose up --detach
#   docker compose run --rm cli zone add G1.U1.P1.Z1
#
# The broker has no authentication, so it is published on loopback only. See docs/kafka.md for a secured one.
name: evidence-ledger

x-ledger: &ledger
  build: .
  volumes:
    - home:/ledger
    - state:/state

x-service: &service
  <<: *ledger
  restart: unless-stopped
  depends_on:
    init: { condition: service_completed_successfully }

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9094
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:9093,CONTROLLER://127.0.0.1:9094
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:9093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:9093 > /dev/null
      interval: 5s
      timeout: 15s
      retries: 24

  init:
    <<: *ledger
    depends_on:
      kafka: { condition: service_healthy }
    environment: [LEDGER_PASSPHRASE]
    entrypoint: ["sh", "-c", "test -e $$LEDGER_HOME/ledger.json || ledger init --kafka kafka:9093"]

  gatekeeper:
    <<: *service
    command: ["serve", "--gatekeeper"]

  processors:
    <<: *service
    command: ["serve", "--processors"]

  cli:
    <<: *ledger
    profiles: [cli]

volumes:
  kafka:
  home:
  state:
