"""The gateway's errors. Their text is logged and stored, so it must never hold a password."""


class Malformed(Exception):
    """The message can never be armed. The text goes with it to the dead-letter queue."""


class Misconfigured(Exception):
    """The gateway's settings are wrong, or name something that does not exist."""


class UnknownBroker(Exception):
    """This worker has no address for the broker that a message came from."""
