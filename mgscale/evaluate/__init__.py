"""Findings from tile scores, and metrics: arrays in, numbers out."""
