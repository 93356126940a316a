# The example shop on MongoDB and Redis. See docs/compose.md for the three secrets that it needs,
# for PostgreSQL and RabbitMQ, and for the profile `gateway`.

x-shop: &shop
  build: .
  init: true
  restart: unless-stopped
  environment:
    SECRET_KEY: ${SECRET_KEY:?see docs/compose.md}
    DATABASE_URL: mongodb://shop:${DATABASE_PASSWORD:?see docs/compose.md}@database:27017/shop?replicaSet=rs0&authSource=admin
    BROKER_URL: redis://:${BROKER_PASSWORD:?see docs/compose.md}@broker:6379/0
    # The broker of the gateway's clients. The workers send their messages on, so they need it too.
    AMQP_URL: amqp://shop:${BROKER_PASSWORD:?see docs/compose.md}@rabbit:5672/
    ORDER_DEADLINE_SECONDS: ${ORDER_DEADLINE_SECONDS:-60}
  depends_on:
    migrate: {condition: service_completed_successfully}
    broker: {condition: service_healthy}

x-timing: &timing
  interval: 30s
  timeout: 20s
  start_period: 2m
  start_interval: 2s

services:
  migrate:
    <<: *shop
    command: [sh, -c, python -m project.mongodb.initiate && python manage.py migrate]
    restart: "no"
    depends_on:
      database: {condition: service_healthy}

  web:
    <<: *shop
    ports: ["127.0.0.1:${WEB_PORT:-8000}:8000"]
    healthcheck:
      <<: *timing
      test:
        - CMD
        - python
        - -c
        - |
          from http.client import HTTPConnection
          web = HTTPConnection("127.0.0.1", 8000)
          web.request("GET", "/sign-up/")
          assert web.getresponse().status == 200

  worker:
    <<: *shop
    # Each container has a host name of its own, so there can be any number.
    command:
      - sh
      - -c
      - exec celery --app=project worker --loglevel=INFO --concurrency=2 --hostname=shop@$$HOSTNAME
    # Time to finish running calls. One that is cut short is run again.
    stop_grace_period: 1m
    healthcheck:
      <<: *timing
      test:
        - CMD-SHELL
        - celery --app=project inspect ping --timeout=5 --destination=shop@$$HOSTNAME

  beat:
    <<: *shop
    command:
      - celery
      - --app=project
      - beat
      - --loglevel=INFO
      - --scheduler=django_celery_beat.schedulers:DatabaseScheduler
    healthcheck:
      <<: *timing
      test: [CMD, python, manage.py, cadence, status]

  gateway:
    <<: *shop
    profiles: [gateway]
    command: [python, manage.py, cadence, gateway, --alive, /home/shop/alive]
    depends_on:
      migrate: {condition: service_completed_successfully}
      broker: {condition: service_healthy}
      rabbit: {condition: service_healthy}
    healthcheck:
      <<: *timing
      test: [CMD-SHELL, find /home/shop/alive -mmin -1 | grep -q .]

  # Apart from Celery's broker, so that the gateway's clients cannot reach the workers' queues.
  rabbit:
    image: rabbitmq:4.2
    profiles: [gateway]
    user: rabbitmq
    hostname: rabbit
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: shop
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?see docs/compose.md}
    ports: ["127.0.0.1:${AMQP_PORT:-5672}:5672"]
    volumes: ["rabbit:/var/lib/rabbitmq"]
    healthcheck:
      <<: *timing
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_listener, "5672"]

  database:
    image: mongo:8.0
    user: mongodb
    restart: unless-stopped
    # A replica set with passwords must have a key for its members. A set of one can make it anew.
    entrypoint:
      - sh
      - -c
      - (umask 077 && head -c 96 /dev/urandom | base64 > /tmp/key) && exec docker-entrypoint.sh "$$@"
      - sh
    command: [mongod, --replSet, rs0, --keyFile, /tmp/key, --wiredTigerCacheSizeGB, "0.5", --quiet]
    environment:
      MONGO_INITDB_ROOT_USERNAME: shop
      MONGO_INITDB_ROOT_PASSWORD: ${DATABASE_PASSWORD:?see docs/compose.md}
    volumes: ["mongodb:/data/db"]
    stop_grace_period: 1m
    healthcheck:
      <<: *timing
      # By name: the server that the image runs first, to add the user, listens on loopback only.
      # It cannot ask for a primary, as there is none until `migrate` has run.
      test: [CMD, bash, -c, ": < /dev/tcp/database/27017"]

  broker:
    image: redis:7.4
    user: redis
    restart: unless-stopped
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --requirepass
      - ${BROKER_PASSWORD:?see docs/compose.md}
    environment:
      REDISCLI_AUTH: ${BROKER_PASSWORD:?see docs/compose.md}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *timing
      test: [CMD, redis-cli, -e, -h, broker, -p, "6379", ping]

volumes:
  mongodb:
  rabbit:
  redis:
