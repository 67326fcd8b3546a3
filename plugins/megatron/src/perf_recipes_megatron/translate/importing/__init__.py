"""`import`: runs of Megatron Bridge and Megatron-LM, read as data and never run."""
