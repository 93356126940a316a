# RabbitMQ in place of Redis: docker compose -f docker-compose.yml -f compose/rabbitmq.yml up

x-shop: &shop
  environment:
    BROKER_URL: amqp://shop:${BROKER_PASSWORD:?see docs/compose.md}@broker:5672//

services:
  migrate: *shop
  web: *shop
  worker: *shop
  beat: *shop
  gateway:
    <<: *shop
    configs: [{source: delayd, target: /etc/delayd.toml}]

  broker:
    image: rabbitmq:4.2
    # A health check run as root could write a cookie file that the server cannot read.
    user: rabbitmq
    # Its data is filed under its host name.
    hostname: broker
    command: !reset null
    environment: !override
      RABBITMQ_DEFAULT_USER: shop
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?see docs/compose.md}
    volumes: !override ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_listener, "5672"]

configs:
  # Both RabbitMQs have the virtual host "/", so the gateway must be told that they are apart.
  delayd:
    content: gateway.shared = false

volumes:
  rabbitmq:
