"""The Prefect integration: entry points, deployments, workers and recovery."""
