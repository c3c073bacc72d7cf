"""What runs inside a pytest session, beside the engine's own plugin."""

import signal

STACK_SIGNAL = getattr(signal, "SIGUSR2", 0)
"""Makes a worker write its stack to its log. Windows has none, and gets only the plugin."""
