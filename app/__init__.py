"""The ways in: the command line and the server."""

import gc

# Importing torch, Prefect and MLflow makes millions of objects, and collecting among them so often costs a fifth more.
gc.set_threshold(50_000)
