"""The ways in: the command line and the server."""

import atexit
import gc
import sys

import stackelberg_core  # noqa: F401  (it turns telemetry off, which must happen before Prefect is imported)

# Importing torch, Prefect and MLflow makes millions of objects, and collecting among them so often costs a fifth more.
gc.set_threshold(50_000)
# Collecting them at the exit is wasted time too, but Triton would report each of its own as a leak.
atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
