"""`lowtide explain`: show how a case's outputs came about, or why they changed."""
