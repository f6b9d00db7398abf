"""What a finished model knows of its own limits: calibrated probabilities, and abstention."""
