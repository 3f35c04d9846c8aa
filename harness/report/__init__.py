"""Tables, pages and plots. Never imports torch."""
