"""An extension of Tideland."""
