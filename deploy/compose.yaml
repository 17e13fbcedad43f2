# QUAROT_API_KEY=... docker compose -f deploy/compose.yaml up
# Add -f deploy/compose.cuda.yaml for GPUs.
name: quarot

services:
  quarot:
    image: quarot:0.3.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - serve
      - ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
      - --host=0.0.0.0
      - --tensor-parallel-size=${TENSOR_PARALLEL_SIZE:-1}
    environment:
      QUAROT_API_KEY: ${QUAROT_API_KEY:?set it to the key that clients will send}
      HF_TOKEN: ${HF_TOKEN:-}
    ports:
      - ${LISTEN:-127.0.0.1:8000}:8000
    volumes:
      - cache:/var/cache/quarot
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8000/health"]
      interval: 10s
      start_period: 1h  # the first start downloads and quantizes
    stop_grace_period: 45s  # above --shutdown-timeout
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]

volumes:
  cache:
