"""MongoDB, through the client and the transactions of django-mongodb-backend."""
