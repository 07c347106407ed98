# Convoy on one machine with NVIDIA's container toolkit. IMAGES is a folder of images or tars to pack.
#   IMAGES=~/downloads docker compose -f infra/compose.yaml up -d
#   docker compose -f infra/compose.yaml exec convoy convoy login
name: convoy
services:
  convoy:
    image: convoy:0.1.0.dev0-cuda
    build: {context: .., dockerfile: infra/Dockerfile, target: cuda}
    command: [convoy, up, --host=0.0.0.0, --port=8400, --data-root=/images]
    environment:
      CONVOY_URL: ${CONVOY_URL:-http://localhost:8400}
      CONVOY_METRICS_ADDRESS: 0.0.0.0:9400
      CONVOY_WEBHOOK_URL:
    ports: ["127.0.0.1:8400:8400"]
    volumes:
      - home:/convoy
      - ${IMAGES:-images}:/images:ro
    shm_size: 16gb
    init: true
    # Its runs store a checkpoint first, and carry on at the next start.
    stop_grace_period: 3m
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8400/healthz')"]
      start_period: 2m
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
volumes:
  home:
  images:
