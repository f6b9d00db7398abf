# A training worker on another host. It needs the main host's client.env beside this file:
#   docker compose --env-file client.env -f compose.worker.yaml up -d gpu-worker
name: interp-worker

x-worker: &worker
  image: interp-pipeline:${INTERP_VERSION:-0.1.0}-cpu
  build: &build
    context: ..
    dockerfile: infra/Dockerfile
    target: cpu
    args: [BASE_IMAGE, CPU_TORCH_INDEX]  # if unset, the Dockerfile's defaults
  command: [python, -m, infra.services, gpu-worker]
  environment: &environment
    INTERP_PREFECT_URL: ${INTERP_PREFECT_URL:?pass --env-file client.env}
    INTERP_PREFECT_AUTH: ${INTERP_PREFECT_AUTH:?pass --env-file client.env}
    INTERP_STORE: ${INTERP_STORE:?pass --env-file client.env}
    INTERP_S3_ENDPOINT: ${INTERP_S3_ENDPOINT-}
    INTERP_S3_REGION: ${INTERP_S3_REGION:-}
    # The keys may be empty, for an IAM role.
    INTERP_S3_ACCESS_KEY: ${INTERP_S3_ACCESS_KEY?pass --env-file client.env}
    INTERP_S3_SECRET_KEY: ${INTERP_S3_SECRET_KEY?pass --env-file client.env}
    INTERP_TRAINING_SLOTS: ${INTERP_TRAINING_SLOTS:-1}
    INTERP_CHECKPOINT_SECONDS: ${INTERP_CHECKPOINT_SECONDS:-60}
    INTERP_ALIVE_FILE: /tmp/alive
    SSL_CERT_FILE: /etc/interp/trusted.crt
    AWS_CA_BUNDLE: /etc/interp/trusted.crt
  volumes:
    - cache:/var/lib/interp
    - ${INTERP_TRUSTED:-/etc/ssl/certs/ca-certificates.crt}:/etc/interp/trusted.crt:ro
  healthcheck: {test: [CMD, python, -m, infra.health], interval: 10s, timeout: 10s, retries: 6, start_period: 5m}
  restart: unless-stopped
  stop_grace_period: 45s
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

services:
  training-worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: interp-pipeline:${INTERP_VERSION:-0.1.0}-cuda
    build: {<<: *build, target: cuda}
    environment: {<<: *environment, INTERP_REQUIRES_GPU: "true"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${INTERP_GPU:-0}"], capabilities: [gpu]}]

volumes: {cache: {}}
