"""Run the same batches under several engines, each in an environment of its own."""
