"""One module for each step that a worker executes."""
