"""The built-in kinds of layer, one module each. Each implements the hook that plugins do."""
