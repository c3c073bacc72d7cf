"""`lowtide lint`: find cases that check less than they seem to."""
