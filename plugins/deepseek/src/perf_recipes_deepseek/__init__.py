"""Tuned recipes for DeepSeek V3, and latent attention."""
