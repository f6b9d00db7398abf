"""Human review in Label Studio."""
