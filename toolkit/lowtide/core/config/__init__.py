"""Settings, sizes, runners and errors: what every other package may use."""
