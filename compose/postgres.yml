# PostgreSQL in place of MongoDB: docker compose -f docker-compose.yml -f compose/postgres.yml up

x-shop: &shop
  environment:
    DATABASE_URL: postgres://shop:${DATABASE_PASSWORD:?see docs/compose.md}@database:5432/shop

services:
  migrate:
    <<: *shop
    command: [python, manage.py, migrate]
  web: *shop
  worker: *shop
  beat: *shop
  gateway: *shop

  database:
    image: postgres:17
    user: postgres
    entrypoint: !reset null
    command: !reset null
    environment: !override
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?see docs/compose.md}
    volumes: !override ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that the image runs first, to add the user, has only a Unix socket.
      test: [CMD, pg_isready, --host=database, --port=5432, --username=shop]

volumes:
  postgres:
