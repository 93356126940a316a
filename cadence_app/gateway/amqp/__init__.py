"""The gateway on RabbitMQ."""
