"""`lowtide leaks`: check that no case leaves its simulation in memory."""
