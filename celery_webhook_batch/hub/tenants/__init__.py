"""What a tenant, or staff on its behalf, may do: the service, its limits and its links."""
