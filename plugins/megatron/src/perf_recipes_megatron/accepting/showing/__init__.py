"""`report` on a suite: as text, as JSON, and as a page."""
