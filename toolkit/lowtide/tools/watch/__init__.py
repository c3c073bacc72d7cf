"""`lowtide watch`: keep the country loaded, lend it to other commands, and rerun cases."""
