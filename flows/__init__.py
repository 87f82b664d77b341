"""A Prefect flow in each file."""

import stackelberg_core  # noqa: F401  (it turns telemetry off, which must happen before Prefect is imported)
