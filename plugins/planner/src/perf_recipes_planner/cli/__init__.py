"""The commands `estimate`, `plan` and `calibrate`."""
