# Kafka, Mosquitto, an edge and a worker on one machine, running deploy/config/headwater.yaml:
#   HEADWATER_TOKEN=choose-one docker compose -f deploy/compose.yaml up --build
# The dashboard is then at http://127.0.0.1:6066/. Log in with any name, and the token.
#
# Both processes read ./config, so keep no secret there. Each has its own folder in ./secrets, with
# its variables in the file `environment`. The config names a key there as /run/secrets/key.pem.
# Let the containers' group read it, and nobody else: chgrp 10001 key.pem && chmod 640 key.pem

name: headwater

x-headwater: &headwater
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # With no replica to hold a copy, only the disk makes an acknowledgement true.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes: ["kafka:/var/lib/kafka/data"]

  mosquitto:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    # Give it passwords in mosquitto.conf before you open this beyond loopback.
    ports: ["127.0.0.1:1883:1883"]
    volumes: ["./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro", "mosquitto:/mosquitto/data"]

  edge:
    <<: *headwater
    command: edge
    depends_on: [mosquitto]
    # To poll a web server, set HEADWATER_CONFIG to the config's URL there.
    env_file: [{path: secrets/edge/environment, required: false}]
    volumes:
      - ./config:/etc/headwater:ro
      - ./secrets/edge:/run/secrets:ro
      - spool:/var/lib/headwater

  worker:
    <<: *headwater
    command: worker
    hostname: worker
    depends_on: [kafka]
    environment:
      HEADWATER_TOKEN: ${HEADWATER_TOKEN:?set it to the password that the dashboard should ask for}
    ports: ["127.0.0.1:6066:6066"]
    env_file: [{path: secrets/worker/environment, required: false}]
    volumes:
      # The folder, not the file, so that it sees an edit that replaces the file.
      - ./config:/etc/headwater:ro
      - ./secrets/worker:/run/secrets:ro
      - worker:/var/lib/headwater
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/healthz')"]
      interval: 30s
      start_period: 60s

volumes: {kafka: {}, mosquitto: {}, spool: {}, worker: {}}
