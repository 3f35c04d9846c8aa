"""The versioned result format, written and read in one place."""
