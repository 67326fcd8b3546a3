"""DeepSeek V4: its architecture, and what its recipes share."""
