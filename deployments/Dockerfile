# One image for the server, the workers, Prefect and MLflow. From the repository's root:
#   docker build -f deployments/Dockerfile -t stackelberg:0.1.0 .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/stackelberg UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
ARG EXTRAS="--extra benchmarks --extra redis --extra ui --extra vllm"
RUN uv sync --locked --no-dev --no-install-project $EXTRAS
COPY app app
COPY flows flows
COPY tasks tasks
COPY stackelberg_core stackelberg_core
RUN uv sync --locked --no-dev --no-editable $EXTRAS

FROM python:3.11-slim
COPY --from=build /opt/stackelberg /opt/stackelberg
RUN useradd --uid 10001 --home-dir /state --create-home stackelberg
USER 10001
WORKDIR /state
ENV PATH=/opt/stackelberg/bin:$PATH HOME=/state STACKELBERG_LOG_FORMAT=json
# Prefect and MLflow are also run from this image, without the library that would set these.
ENV DO_NOT_TRACK=1 MLFLOW_DISABLE_TELEMETRY=true PREFECT_SERVER_ANALYTICS_ENABLED=false
EXPOSE 8000
CMD ["stackelberg", "serve", "--host", "0.0.0.0"]
