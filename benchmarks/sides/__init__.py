"""Each library behind one interface, so that a measure is written once."""
