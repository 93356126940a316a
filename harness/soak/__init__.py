"""Many calls under random faults, counted from a record kept outside Cadence."""
