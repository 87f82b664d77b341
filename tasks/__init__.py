"""A cached, retrying Prefect task for each stage of the core."""

import stackelberg_core  # noqa: F401  (it turns telemetry off, which must happen before Prefect is imported)
