"""`lowtide update`: rewrite the expected values of failing cases."""
