"""Customers' endpoints, the event log and the history: every rule, over any store."""
