"""A project that uses django-tenants, and has no setting of Cadence's for that."""
