"""One instrument to a file. Each writes what it measures to the recording."""
