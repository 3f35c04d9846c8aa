"""One kind of finding to a file, from a recording alone. `judge` runs them all."""
