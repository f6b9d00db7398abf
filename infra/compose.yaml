# The whole stack on one host. First run `python3 -m infra.new_secrets`; docs/operations.md has the rest.
name: interp

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-build: &build
  context: ..
  dockerfile: infra/Dockerfile
  args: [BASE_IMAGE, CPU_TORCH_INDEX]  # if unset, the Dockerfile's defaults

# Only one service builds an image: concurrent builds that export the same tag collide.
x-project-image: &project-image
  <<: *service
  image: interp-pipeline:${INTERP_VERSION:-0.1.0}-cpu
  pull_policy: never
  init: true
  cap_drop: [ALL]

x-healthcheck-timing: &timing {interval: 10s, timeout: 10s, retries: 6, start_period: 5m}

x-prefect-url: &prefect-url
  INTERP_PREFECT_URL: http://prefect:4200
  INTERP_PREFECT_PUBLIC_URL: ${INTERP_PREFECT_PUBLIC_URL:-http://${INTERP_BIND_ADDRESS:-127.0.0.1}:${INTERP_PREFECT_PORT:-4200}}
  INTERP_PREFECT_AUTH: ${INTERP_PREFECT_AUTH:?run python3 -m infra.new_secrets}

x-label-studio-url: &label-studio-url
  INTERP_LABEL_STUDIO_PUBLIC_URL: ${INTERP_LABEL_STUDIO_PUBLIC_URL:-http://${INTERP_BIND_ADDRESS:-127.0.0.1}:${INTERP_LABEL_STUDIO_PORT:-8080}}
  INTERP_LABEL_STUDIO_TOKEN: ${INTERP_LABEL_STUDIO_TOKEN:?run python3 -m infra.new_secrets}

x-client: &client
  <<: *prefect-url
  INTERP_STORE: ${INTERP_STORE:-minio}
  INTERP_S3_ENDPOINT: ${INTERP_S3_ENDPOINT-http://minio:9000}
  INTERP_S3_REGION: ${INTERP_S3_REGION:-}
  # The keys may be empty, for an IAM role.
  INTERP_S3_ACCESS_KEY: ${INTERP_S3_ACCESS_KEY?run python3 -m infra.new_secrets}
  INTERP_S3_SECRET_KEY: ${INTERP_S3_SECRET_KEY?run python3 -m infra.new_secrets}
  INTERP_SILENCE_SECONDS: ${INTERP_SILENCE_SECONDS:-120}
  INTERP_CHECKPOINT_SECONDS: ${INTERP_CHECKPOINT_SECONDS:-60}
  INTERP_ALIVE_FILE: /tmp/alive

x-review-client: &review-client
  <<: [*client, *label-studio-url]
  INTERP_LABEL_STUDIO_URL: http://label-studio:8080
  INTERP_REPORT_URL: http://reports:4300
  INTERP_REPORT_PUBLIC_URL: ${INTERP_REPORT_PUBLIC_URL:-http://${INTERP_BIND_ADDRESS:-127.0.0.1}:${INTERP_REPORT_PORT:-4300}}

x-worker: &worker
  <<: *project-image
  depends_on: {provision: {condition: service_completed_successfully}}
  healthcheck: {<<: *timing, test: [CMD, python, -m, infra.health]}
  stop_grace_period: 45s  # for a last checkpoint
  volumes: ["cache:/var/lib/interp"]

x-training: &training
  <<: *worker
  command: [python, -m, infra.services, gpu-worker]
  environment: &training-environment {<<: *client, INTERP_TRAINING_SLOTS: "${INTERP_TRAINING_SLOTS:-1}"}

services:
  postgres:
    <<: *service
    image: ${INTERP_POSTGRES_IMAGE:-postgres:18.7-bookworm}
    command: [postgres, -c, max_connections=200]
    shm_size: 256mb  # parallel queries exhaust the default of 64 MB
    environment:
      POSTGRES_PASSWORD: ${INTERP_POSTGRES_PASSWORD:?run python3 -m infra.new_secrets}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck: {<<: *timing, test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432"]}

  databases:
    <<: *project-image
    restart: on-failure
    build: {<<: *build, target: cpu}
    command: [python, -m, infra.databases]
    environment:
      INTERP_POSTGRES_HOST: postgres
      INTERP_POSTGRES_PORT: "5432"
      INTERP_POSTGRES_PASSWORD: ${INTERP_POSTGRES_PASSWORD:?run python3 -m infra.new_secrets}
      INTERP_PREFECT_DB_PASSWORD: ${INTERP_PREFECT_DB_PASSWORD:?run python3 -m infra.new_secrets}
      INTERP_LABEL_STUDIO_DB_PASSWORD: ${INTERP_LABEL_STUDIO_DB_PASSWORD:?run python3 -m infra.new_secrets}
    depends_on: {postgres: {condition: service_healthy}}

  prefect:
    <<: *project-image
    command: [python, -m, infra.services, prefect]
    environment:
      <<: *prefect-url
      INTERP_BIND_ADDRESS: 0.0.0.0
      INTERP_PREFECT_PORT: "4200"
      INTERP_POSTGRES_HOST: postgres
      INTERP_POSTGRES_PORT: "5432"
      INTERP_PREFECT_DB_PASSWORD: ${INTERP_PREFECT_DB_PASSWORD:?run python3 -m infra.new_secrets}
    ports: ["${INTERP_BIND_ADDRESS:-127.0.0.1}:${INTERP_PREFECT_PORT:-4200}:4200"]
    depends_on: {databases: {condition: service_completed_successfully}}
    healthcheck: {<<: *timing, test: [CMD, python, -m, infra.health, "http://127.0.0.1:4200/api/ready"]}

  label-studio:
    <<: *project-image
    image: interp-pipeline:${INTERP_VERSION:-0.1.0}-label-studio
    build: {<<: *build, target: label-studio}
    command: [python, -m, infra.services, label-studio]
    environment:
      <<: *label-studio-url
      INTERP_LABEL_STUDIO_PASSWORD: ${INTERP_LABEL_STUDIO_PASSWORD:?run python3 -m infra.new_secrets}
      INTERP_BIND_ADDRESS: 0.0.0.0
      INTERP_LABEL_STUDIO_PORT: "8080"
      INTERP_POSTGRES_HOST: postgres
      INTERP_POSTGRES_PORT: "5432"
      INTERP_LABEL_STUDIO_DB_PASSWORD: ${INTERP_LABEL_STUDIO_DB_PASSWORD:?run python3 -m infra.new_secrets}
    ports: ["${INTERP_BIND_ADDRESS:-127.0.0.1}:${INTERP_LABEL_STUDIO_PORT:-8080}:8080"]
    volumes: ["label-studio:/var/lib/interp"]
    depends_on: {databases: {condition: service_completed_successfully}}
    healthcheck: {<<: *timing, test: [CMD, python, -m, infra.health, "http://127.0.0.1:8080/health"]}

  minio:
    <<: *service
    image: ${INTERP_MINIO_IMAGE:-pgsty/silo:RELEASE.2027-01-01T00-00-00Z}
    command: [server, /data, --address, "0.0.0.0:9000", --quiet]
    environment:
      MINIO_ROOT_USER: ${INTERP_MINIO_ROOT_USER:?run python3 -m infra.new_secrets}
      MINIO_ROOT_PASSWORD: ${INTERP_MINIO_ROOT_PASSWORD:?run python3 -m infra.new_secrets}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    ports: ["${INTERP_BIND_ADDRESS:-127.0.0.1}:${INTERP_MINIO_PORT:-9000}:9000"]
    volumes: ["minio:/data"]
    healthcheck: {<<: *timing, test: [CMD, curl, -fsS, "http://127.0.0.1:9000/minio/health/cluster"]}

  provision:
    <<: *project-image
    restart: on-failure
    command: [python, -m, infra.services, provision]
    environment:
      <<: *client
      INTERP_MINIO_ROOT_USER: ${INTERP_MINIO_ROOT_USER:?run python3 -m infra.new_secrets}
      INTERP_MINIO_ROOT_PASSWORD: ${INTERP_MINIO_ROOT_PASSWORD:?run python3 -m infra.new_secrets}
    depends_on: {prefect: {condition: service_healthy}, minio: {condition: service_healthy}}

  reports:
    <<: *project-image
    command: [python, -m, infra.services, reports]
    environment:
      <<: *client
      INTERP_REPORT_AUTH: ${INTERP_REPORT_AUTH:?run python3 -m infra.new_secrets}
      INTERP_BIND_ADDRESS: 0.0.0.0
      INTERP_REPORT_PORT: "4300"
    ports: ["${INTERP_BIND_ADDRESS:-127.0.0.1}:${INTERP_REPORT_PORT:-4300}:4300"]
    depends_on: {provision: {condition: service_completed_successfully}}
    healthcheck: {<<: *timing, test: [CMD, python, -m, infra.health, "http://127.0.0.1:4300/health"]}

  watcher:
    <<: *worker
    command: [python, -m, infra.services, watcher]
    environment: *review-client

  cpu-worker:
    <<: *worker
    command: [python, -m, infra.services, cpu-worker]
    environment: *review-client
    env_file: [{path: aws.env, required: false}]  # for data at s3:// addresses

  training-worker:
    <<: *training
    scale: ${INTERP_TRAINING_WORKERS:-1}

  gpu-worker:
    <<: *training
    profiles: [gpu]
    image: interp-pipeline:${INTERP_VERSION:-0.1.0}-cuda
    build: {<<: *build, target: cuda}
    environment: {<<: *training-environment, INTERP_REQUIRES_GPU: "true"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${INTERP_GPU:-0}"], capabilities: [gpu]}]

  proxy:
    <<: *service
    profiles: [tls]
    image: ${INTERP_PROXY_IMAGE:-caddy:2.11.9}
    command: [caddy, run, --config, /etc/caddy/Caddyfile]
    environment:
      HOST: ${INTERP_PUBLIC_HOST:-localhost}
      TLS: ${INTERP_TLS:-internal}
    ports:
      - "${INTERP_PROXY_ADDRESS:-127.0.0.1}:4443:4443"
      - "${INTERP_PROXY_ADDRESS:-127.0.0.1}:5443:5443"
      - "${INTERP_PROXY_ADDRESS:-127.0.0.1}:8443:8443"
      - "${INTERP_PROXY_ADDRESS:-127.0.0.1}:9443:9443"
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "./certs:/certs:ro", "proxy:/data"]
    healthcheck: {<<: *timing, test: [CMD, nc, -z, 127.0.0.1, "8443"]}

volumes: {postgres: {}, minio: {}, label-studio: {}, cache: {}, proxy: {}}
