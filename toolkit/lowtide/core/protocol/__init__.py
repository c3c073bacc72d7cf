"""What the supervisor and its workers say to each other. None of it is stored."""
