"""The dashboard: its API, the store that answers it, and its pages."""
