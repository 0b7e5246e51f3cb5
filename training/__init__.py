"""Training and calibration of the built-in monitor. Not part of the installed package."""
