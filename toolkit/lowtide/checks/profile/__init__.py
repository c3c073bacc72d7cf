"""`lowtide profile`: give the time and the memory of each variable."""
