"""One module for each command, whose `main` reads as its steps, and the steps that they share."""
