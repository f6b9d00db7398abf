"""The idempotent steps of a run, and the store that they read and write."""
