"""Optional parts for other libraries. Nothing else in the package imports these."""
