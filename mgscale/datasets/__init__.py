"""Data sets as one catalog of images and lesions, their pixels, and patient splits."""
