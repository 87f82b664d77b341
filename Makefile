# Needs only Python 3.11+ and make. uv is installed into .tools unless it is on the PATH.
PYTHON ?= python3
UV := $(shell command -v uv 2>/dev/null || echo .tools/bin/uv)
RUN := $(UV) run --locked

.PHONY: demo test lint format schema

demo: $(UV)
	$(RUN) stackelberg optimize data/helpdesk.yaml

test: $(UV)
	$(RUN) pytest

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

format: $(UV)
	$(RUN) ruff check --fix-only .
	$(RUN) ruff format .

schema: $(UV)
	$(RUN) python -c "import json; from stackelberg_core.search.spec import Spec; print(json.dumps(Spec.model_json_schema(), indent=1))" > docs/spec.schema.json

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv
