"""Tree search, the networks that guide it, and their training."""
