"""The package's version. The build reads it from this file too."""

__version__ = "0.4.0"
