"""Review of neurons and prototypes: cards, reviewers and verdicts."""
