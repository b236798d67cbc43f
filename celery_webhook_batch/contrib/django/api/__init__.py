"""The API with which customers manage their webhooks, and poll. Include `api.urls`."""
