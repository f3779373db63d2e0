"""A saved model applied to a store or to new images, and the files that show what it found."""
