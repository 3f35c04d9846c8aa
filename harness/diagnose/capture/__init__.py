"""Runs in the script's own process. It measures, and never judges."""
