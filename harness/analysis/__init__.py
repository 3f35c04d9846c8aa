"""Statistics, claims and verdicts: pure functions of stored results. Never imports torch."""
