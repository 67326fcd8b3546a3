"""The rules that hold for every model, one small function each."""
