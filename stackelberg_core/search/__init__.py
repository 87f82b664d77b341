"""The search: each stage is a function from one `SearchState` to the next."""
