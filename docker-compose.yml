# docker compose up                         the GPU server
# docker compose up cpu                     a CPU server instead
# docker compose --profile monitoring up    with Prometheus
# docker compose run --rm locust            a load test of whichever server is up
# The GPU server needs NVIDIA driver 580 or later, and the NVIDIA Container Toolkit.
name: wayra

x-server: &server
  init: true
  restart: unless-stopped
  # Stages pass tensors through /dev/shm, and Docker's 64 MB would not hold one large request.
  shm_size: 4gb
  stop_grace_period: 60s
  environment:
    - WAYRA_TOKEN
    - WAYRA_DIRECT
    - HF_TOKEN
  ports:
    - ${WAYRA_BIND:-127.0.0.1}:8000:8000 # HTTP; /docs lists the routes
    - ${WAYRA_BIND:-127.0.0.1}:8001:8001 # gRPC, for the Python client and the command
    - ${WAYRA_BIND:-127.0.0.1}:8002:8002 # metrics
  volumes:
    - data:/data
    - ${WAYRA_MODELS:-./examples}:/models:ro
  networks:
    default:
      aliases: [server]

services:
  wayra:
    <<: *server
    build:
      context: .
      args:
        TRITON_TAG: ${TRITON_TAG:-26.09-py3}
    command: --engine ${WAYRA_ENGINE:-auto} ${WAYRA_OPTIONS:-}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  cpu:
    <<: *server
    profiles: [cpu]
    build:
      context: .
      dockerfile: deploy/Dockerfile.slim
    command: --engine cpu ${WAYRA_OPTIONS:-}

  locust:
    profiles: [loadtest]
    build:
      context: .
      dockerfile: deploy/Dockerfile.slim
    entrypoint:
      [locust, --config, loadtests/locust.conf, --host, "server:8001", --http-url, "http://server:8000"]
    environment:
      - WAYRA_TOKEN
    healthcheck:
      disable: true

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - ${WAYRA_BIND:-127.0.0.1}:9090:9090
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro

volumes:
  data:
