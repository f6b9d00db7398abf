"""Making a forbidden concept useless in training, and measuring the reliance that remains."""
