"""One module for each command, whose `main` reads as its steps."""
