"""The commands that run, measure or set up a suite, without adding a check of their own."""
