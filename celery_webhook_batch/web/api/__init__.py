"""The API with which customers manage their webhooks from code. A mount calls `routes.serve`."""
