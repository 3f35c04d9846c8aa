"""Loops whose true time and memory are known."""
