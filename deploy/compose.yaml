# A server, CartPole actors, a libtorch learner and Prometheus. See docs/deploy.md.
name: replayring

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  group_add: ["10001"]  # The group that may read the token files, whichever user an image runs as.

x-client: &client
  <<: *hardened
  init: true  # The learner handles no signal, and as process 1 it would ignore SIGTERM.
  restart: unless-stopped
  environment:
    REPLAYRING_TOKEN_FILE: /run/token/token
  depends_on:
    server: {condition: service_healthy}

services:
  tokens:
    <<: *hardened
    image: replayring-tokens
    build: {context: .., dockerfile: deploy/Dockerfile, target: runtime}
    user: "0:10001"
    network_mode: none
    entrypoint: [sh, /make-tokens.sh]
    volumes:
      - ./make-tokens.sh:/make-tokens.sh:ro
      - actor-token:/tokens/actor
      - learner-token:/tokens/learner
      - monitor-token:/tokens/monitor
      - admin-token:/tokens/admin

  server:
    <<: *hardened
    image: replayring
    build: {context: .., dockerfile: deploy/Dockerfile, target: server}
    command: [serve, --config, /etc/replayring.yaml]
    restart: unless-stopped
    stop_grace_period: 5m  # The server saves as it stops.
    environment:
      REPLAYRING_TOKEN_FILE: /run/token/token  # For `docker compose exec server replayring top`.
    ports: ["127.0.0.1:${REPLAYRING_PORT:-7373}:7373"]
    volumes:
      - ./replay.yaml:/etc/replayring.yaml:ro
      - admin-token:/run/token:ro
      - checkpoints:/var/lib/replayring
      - shm:/run/replayring
    depends_on:
      tokens: {condition: service_completed_successfully}

  learner:
    <<: *client
    image: replayring-learner
    build: {context: .., dockerfile: deploy/Dockerfile, target: learner}
    command: ["server:7373"]
    volumes:
      - learner-token:/run/token:ro
      - shm:/run/replayring

  actor:
    <<: *client
    image: replayring-actor
    build: {context: .., dockerfile: deploy/Dockerfile, target: actor}
    command: ["server:7373", --forever]
    scale: 2
    volumes:
      - actor-token:/run/token:ro

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - monitor-token:/run/token:ro
      - prometheus:/prometheus
    depends_on:
      tokens: {condition: service_completed_successfully}

volumes:
  actor-token:
  admin-token:
  checkpoints:
  learner-token:
  monitor-token:
  prometheus:
  shm:
