"""The pages on which customers manage their webhooks. Include `portal.urls`."""
