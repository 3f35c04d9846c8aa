"""What a case is, and where cases are found. Never imports torch."""
