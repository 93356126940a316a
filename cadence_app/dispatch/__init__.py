"""The sweep's side: claim, publish, rescue and prune."""
