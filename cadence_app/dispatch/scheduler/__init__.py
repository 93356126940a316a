"""The sweep's work on schedules: it arms each occurrence as an ordinary call."""
