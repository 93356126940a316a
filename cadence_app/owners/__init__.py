"""Calls and schedules that belong to a model instance."""
