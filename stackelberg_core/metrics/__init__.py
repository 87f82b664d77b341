"""Scorers: an answer and its row in, a score and feedback out."""
