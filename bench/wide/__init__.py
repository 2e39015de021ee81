"""Headwater on many configs and commands, each as a ratio with a target, and the worst first."""
