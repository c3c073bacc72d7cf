"""Start, meter and stop the processes that import the country. This side never does."""
