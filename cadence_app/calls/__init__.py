"""The caller's side: arm, cancel and reschedule."""
