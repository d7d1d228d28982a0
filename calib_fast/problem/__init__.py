"""From parameters to a score: a model, its scores and their bounds."""
