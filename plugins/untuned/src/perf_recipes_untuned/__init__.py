"""Architectures that have no tuned recipes: Mistral, Gemma 3, MiniMax M2 and OLMoE."""
