"""The job that checks the nodes, and the judging of its results."""
