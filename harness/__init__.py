"""Reproducible benchmarks of known PyTorch failures. Case authors import `pitfalls.api`."""
