"""How an endpoint is doing, and which endpoints need attention."""
