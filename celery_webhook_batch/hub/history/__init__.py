"""The history: recording HTTP requests and their attempts, reporting on them, and resending."""
