"""What every layer uses: the clock, settings, validation, errors and outcome events."""
