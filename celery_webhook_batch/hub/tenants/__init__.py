"""What a tenant can do: `TenantWebhooks`, its rate limits, portal links and translations."""
