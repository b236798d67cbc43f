"""The web pages on which customers manage their webhooks. `routes.serve` is the entry point."""
