"""Losses, batches and the training loop, and the Ray Train job that runs them."""
