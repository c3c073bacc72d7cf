"""Find the cases, read their reform keys and shard them, without importing the country."""
