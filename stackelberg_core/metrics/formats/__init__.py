"""Each benchmark's own way to score an answer, quirks included, from 0 to 1."""
