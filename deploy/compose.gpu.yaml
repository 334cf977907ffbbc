# Puts the table on a GPU: docker compose -f compose.yaml -f compose.gpu.yaml up
# It needs the NVIDIA Container Toolkit, and has never run on a GPU.
services:
  server:
    volumes:
      - ./replay.gpu.yaml:/etc/replayring.yaml:ro
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
