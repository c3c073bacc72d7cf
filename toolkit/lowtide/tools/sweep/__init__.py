"""`lowtide sweep`: compare peak memory at several sizes of the reform cache."""
