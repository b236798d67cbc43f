"""The mails that tell customers about their endpoints."""
