"""From whatever users pass to clean arrays, or to an error that names the cause."""
