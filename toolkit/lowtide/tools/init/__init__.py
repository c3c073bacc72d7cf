"""`lowtide init`: write a country's settings and its workflow."""
