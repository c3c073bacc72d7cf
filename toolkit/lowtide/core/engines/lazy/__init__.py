"""Copies of PolicyEngine's parameter trees that are made on first use."""
