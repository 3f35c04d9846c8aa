"""Benchmarks of the harness itself, behind `make calibrate`."""
