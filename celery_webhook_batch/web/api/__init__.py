"""The JSON API with which customers manage their webhooks. `routes.serve` is the entry point."""
