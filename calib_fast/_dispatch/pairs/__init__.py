"""The block loop for distances between models."""
