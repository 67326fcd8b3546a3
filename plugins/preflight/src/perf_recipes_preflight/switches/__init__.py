"""Speed switches, and which of them a real run keeps."""
