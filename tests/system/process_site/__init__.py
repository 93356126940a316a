"""A project that writes down what its steps, loops and spawned work do."""
