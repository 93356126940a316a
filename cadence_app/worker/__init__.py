"""The worker's side: guard, lease and outcome."""
