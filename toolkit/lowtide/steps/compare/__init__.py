"""The steps of `lowtide compare`."""
