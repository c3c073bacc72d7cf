"""What a case reads of a loaded system, and a fingerprint of each thing that it could read."""
