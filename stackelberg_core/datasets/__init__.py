"""Reading, checking and splitting rows."""
