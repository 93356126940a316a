"""Every read and write of Cadence's tables that the ORM's own methods do not cover."""
