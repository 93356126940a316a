"""Cadence's own connections to the broker, with a publisher for each kind of broker."""
