"""The drivers that score predictions against the data. They contain no formula."""
