"""Small random suites, run under the engine's own command and under lowtide, and compared.

`python -m differential COUNT` runs many of them.
"""
