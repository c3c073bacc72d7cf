"""Nested sessions that show whether anything is retained, and by what."""
