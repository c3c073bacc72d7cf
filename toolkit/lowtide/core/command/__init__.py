"""The steps that commands share, from parsing their arguments to publishing their results."""
