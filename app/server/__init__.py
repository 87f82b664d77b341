"""`stackelberg serve`."""
