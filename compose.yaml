# Serves the project in CAIRN_PROJECT, by default the quickstart. docs/deployment.md explains the profiles.
name: cairn

x-replica: &replica
  build:
    context: ${CAIRN_PROJECT:-examples/quickstart}
    additional_contexts:
      cairn: service:base
  env_file:
    - path: ${CAIRN_PROJECT:-examples/quickstart}/.env
      required: false
    # The deployment's own settings, which win.
    - path: .env
      required: false
  environment:
    DATABASE_URI: postgres://cairn:${POSTGRES_PASSWORD:-cairn}@postgres/cairn
    LANGGRAPH_SERVER_PORT: 8123
  depends_on:
    postgres: { condition: service_healthy }
    mongo: { condition: service_healthy, required: false }
    valkey: { condition: service_healthy, required: false }
  restart: unless-stopped
  # Beyond BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS, so that unfinished runs are handed over.
  stop_grace_period: 200s

x-often: &often
  interval: 2s
  retries: 30

services:
  base:
    build: .
    scale: 0

  cairn:
    <<: *replica
    ports: ["127.0.0.1:${PORT:-8123}:8123"]

  cairn-2:
    <<: *replica
    profiles: [replicas]
    ports: ["127.0.0.1:${SECOND_PORT:-8124}:8123"]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: cairn
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-cairn}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *often
      # Over TCP, because the server that the image runs while it initializes has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cairn]
    restart: unless-stopped

  mongo:
    image: mongo:8
    profiles: [mongo]
    volumes: ["mongo:/data/db"]
    healthcheck:
      <<: *often
      test: [CMD, mongosh, --quiet, --eval, "db.runCommand('ping')"]
    restart: unless-stopped

  valkey:
    image: valkey/valkey:8
    profiles: [valkey]
    healthcheck:
      <<: *often
      test: [CMD, valkey-cli, ping]
    restart: unless-stopped

volumes:
  postgres:
  mongo:
