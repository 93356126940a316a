"""What can be wrong with a message, or with the set-up. No text here ever holds a password."""


class Malformed(Exception):
    """The message can never be armed. The text goes with it to the dead-letter queue."""


class Misconfigured(Exception):
    pass


class UnknownBroker(Exception):
    """This worker has no address for the broker that a message came from."""
