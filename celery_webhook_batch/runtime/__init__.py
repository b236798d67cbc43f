"""Connects the package's parts to one Celery app in one process.

This file imports nothing, so that importing a light module from here loads no heavy ones.
"""
