"""Checking a job, writing its folder and submitting it, for any launcher."""
