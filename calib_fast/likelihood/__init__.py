"""Log-likelihoods: one file for each family of errors, and the class that they share."""
