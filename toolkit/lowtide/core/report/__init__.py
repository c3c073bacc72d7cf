"""Reports, each a pure function of journals."""
