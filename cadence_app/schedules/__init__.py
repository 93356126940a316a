"""Work that recurs. Each occurrence is armed as an ordinary call."""
