"""`lowtide reproduce`: run the engine's own runner, or any command, under a memory cap."""
