"""The sweep, which publishes due calls, recovers stuck ones and prunes old ones."""
