# A Prefect server with PostgreSQL, and a worker that runs scheduled sweeps. See docs/operate/scheduling.md.
name: rolebias

x-rolebias: &rolebias
  image: rolebias
  build: { context: .., dockerfile: infra/Containerfile }
  init: true
  restart: unless-stopped

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    networks: [database]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 20

  server:
    <<: *rolebias
    # All the container's addresses, for the worker. The host publishes the port on loopback only.
    command: [prefect, server, start, --host=0.0.0.0]
    ports: ["127.0.0.1:4200:4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?choose USER:PASSWORD for Prefect}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      # Leases are in memory by default, and a run that finds its lease gone after a restart is ended.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/ui
    networks: [default, database]
    volumes: ["prefect:/home/rolebias/.prefect"]
    depends_on:
      database: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:4200/api/health"]
      interval: 5s
      retries: 40

  worker:
    <<: *rolebias
    command: [prefect, worker, start, --pool=rolebias, --type=process]
    # gpus: all
    shm_size: 8g # for Ray's object store and vLLM's tensor parallelism
    environment:
      PREFECT_API_URL: http://server:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?choose USER:PASSWORD for Prefect}
      # Passed on where you have set them.
      ROLEBIAS_FAILURE_WEBHOOK:
      HF_TOKEN:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_ENDPOINT_URL:
      AWS_REGION:
    working_dir: /data
    volumes:
      - ${SWEEPS:-../examples}:/sweeps:ro
      - results:/data
      - cache:/home/rolebias/.cache
    depends_on:
      server: { condition: service_healthy }

networks:
  database: { internal: true }

volumes:
  database:
  prefect:
  results:
  cache:
