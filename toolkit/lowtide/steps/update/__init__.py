"""What `lowtide update` does with the values that its workers found."""
