"""What users decide from the results: diagnostics, coverage and selection."""
