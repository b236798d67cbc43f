"""Stored endpoints: their record, validation, secrets, filters and URL verification."""
