"""The trials. Each takes a side, checks the work it times, and yields named figures."""
