"""The services of a stack: under docker compose, or on this machine."""
