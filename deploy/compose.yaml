# PostgreSQL with lockkeeper in front. Other services connect to lockkeeper:6432.
#
#   POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up --build

name: lockkeeper

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: app
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that runs during the first set-up has only a Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=app]
      interval: 2s
      retries: 30
    restart: unless-stopped

  lockkeeper:
    build: ..
    environment:
      DATABASE_URL: postgres://app:${POSTGRES_PASSWORD}@postgres/app
    ports:
      - 127.0.0.1:6432:6432
    depends_on:
      postgres:
        condition: service_healthy
    # How long lock holders have to finish.
    stop_grace_period: 5m
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped

volumes:
  data:
