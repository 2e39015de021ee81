"""Saves readings or raw messages to a file that a `file` source can load back."""
