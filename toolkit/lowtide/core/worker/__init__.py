"""What runs inside a pytest session, beside the engine's own plugin."""
