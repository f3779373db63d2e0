"""A saved model applied to images."""
