"""Plans a sweep and runs its trials, each in a fresh process."""
