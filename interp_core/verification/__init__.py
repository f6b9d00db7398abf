"""Verifiers, and the certificates that they prove."""
