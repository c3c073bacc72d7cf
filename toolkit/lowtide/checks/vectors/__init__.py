"""`lowtide vectors`: find formulas that are right for one household and wrong for many."""
