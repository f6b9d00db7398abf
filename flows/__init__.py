"""The training pipeline, run in-process or as Prefect flows, and the watcher that resumes runs."""
