"""What a team writes without this package: rows for events, deliveries and attempts."""
