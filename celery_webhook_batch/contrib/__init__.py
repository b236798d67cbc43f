"""Optional integrations with Django, SQLAlchemy, Flask, FastAPI and Prometheus.

The rest of the package does not depend on them.
"""
