"""Implements delayd's protocol: a message from a broker becomes a call that sends it on later."""
