"""`lowtide run`: run a suite inside a memory budget."""
