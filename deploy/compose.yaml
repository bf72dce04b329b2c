# proveout on one Docker host: runs that share PostgreSQL, S3, a broker and a judge. See docs/operations/services.md.

x-proveout: &proveout
  image: ${PROVEOUT_IMAGE:-proveout}
  init: true

x-service: &service
  <<: *proveout
  restart: unless-stopped
  # 25 s to drain, and 20 s to destroy what is left.
  stop_grace_period: 45s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/readyz')"]
    interval: 5s
    start_period: 1m

x-service-settings: &service-settings
  PROVEOUT_TOKEN: ${PROVEOUT_TOKEN:?Set it to 16 or more random characters}
  PROVEOUT_HTTP_LISTEN: 0.0.0.0:9090
  # A name alone takes its value from your environment, if that has one.
  PROVEOUT_ALLOW_ENDPOINTS:
  OPENAI_API_KEY:
  ANTHROPIC_API_KEY:

x-bucket-keys: &bucket-keys
  AWS_ACCESS_KEY_ID: proveout
  AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?Set it to a password for PostgreSQL and S3}

services:
  run:
    <<: *proveout
    command: [run]
    volumes:
      - ${PROJECT:?Set it to the absolute path of your project}:/project:ro
    environment:
      <<: *bucket-keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_REGION: us-east-1
      PGPASSWORD: ${STORE_PASSWORD}
      PROVEOUT_RESULTS: postgresql://proveout@postgres/proveout
      PROVEOUT_BLOBS: s3://evidence
      PROVEOUT_SANDBOX_ADDRESS: sandbox:7702
      PROVEOUT_JUDGE_ADDRESS: judge:7703
      PROVEOUT_TOKEN: ${PROVEOUT_TOKEN}
      PROVEOUT_GROUP:
      PROVEOUT_LEASE_SECONDS:
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
      sandbox: {condition: service_healthy}
      judge: {condition: service_healthy}

  sandbox:
    <<: *service
    command: [serve, sandbox]
    # Whoever has the engine's socket is root on its host anyway.
    user: root
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    environment:
      <<: *service-settings
      PROVEOUT_LISTEN: 0.0.0.0:7702
      PROVEOUT_ALLOW_PROVIDERS: docker
      PROVEOUT_ALLOW_IMAGES:

  judge:
    <<: *service
    command: [serve, judge]
    volumes:
      - judge:/home/proveout
    environment:
      <<: *service-settings
      PROVEOUT_LISTEN: 0.0.0.0:7703
      PROVEOUT_JUDGE_CACHE: /home/proveout/answers

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15}
    restart: unless-stopped
    volumes:
      - postgres:/var/lib/postgresql/data
    environment:
      POSTGRES_USER: proveout
      POSTGRES_PASSWORD: ${STORE_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=proveout]
      interval: 2s
      start_period: 1m

  s3:
    image: ${SEAWEEDFS_IMAGE:-chrislusf/seaweedfs:4.18}
    restart: unless-stopped
    # Only the S3 port asks for a key, so the others stay on the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
      -master.raftHashicorp -master.electionTimeout=1s
    volumes:
      - s3:/data
    environment: *bucket-keys
    healthcheck:
      # S3 answers before anything can be written, so this also asks for room in the bucket's volumes.
      test:
        - CMD-SHELL
        - >-
          wget -q -O /dev/null http://127.0.0.1:8333/healthz &&
          wget -q -O /dev/null http://127.0.0.1:9333/dir/assign?collection=evidence
      interval: 2s
      start_period: 1m

volumes:
  judge:
  postgres:
  s3:
