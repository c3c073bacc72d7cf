"""`lowtide review`: what a change does to the model and to its results."""
