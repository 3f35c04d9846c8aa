"""The built-in cases. Modules that start with an underscore hold shared models and data."""
