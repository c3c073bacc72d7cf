"""What `lowtide explain` does before and after its case runs."""
