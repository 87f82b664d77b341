"""What outlasts a run: Parquet tables, checkpoints and the MLflow registry."""
