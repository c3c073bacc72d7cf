"""`lowtide untested`: list the formulas and parameters that no case exercises."""
