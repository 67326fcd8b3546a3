"""Accepting a cluster: a suite of jobs, a check of its nodes, and the report on both."""
