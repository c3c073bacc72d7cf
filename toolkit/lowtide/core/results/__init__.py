"""The journal's events, and the results and the verdict that are read from them."""
