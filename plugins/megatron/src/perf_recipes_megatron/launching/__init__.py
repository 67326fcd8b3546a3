"""Writing a job folder, and submitting it."""
