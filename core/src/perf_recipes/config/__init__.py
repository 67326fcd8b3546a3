"""ConfigContainer and its sections."""
