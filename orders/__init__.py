"""The example shop: what a project that uses Cadence looks like."""
