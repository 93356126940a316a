"""System checks. Each reports a mistake in the project's set-up, with its fix."""
