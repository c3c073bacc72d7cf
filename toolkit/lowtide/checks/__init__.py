"""One folder for each check. A check imports no other check."""
