"""The probes, pointed at a user's own script."""
