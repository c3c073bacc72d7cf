"""Process trees: keeping them, metering them and stopping them."""
