"""The pages on which customers manage their webhooks. A mount calls `routes.serve`."""
