"""`lowtide compare`: run the same batches under several versions of the engine."""
