"""The costs of the built-in kinds of layer. Each module implements the hook that plugins do."""
