"""Small parts that the layers above share."""
