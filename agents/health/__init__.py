"""The health stage, and what a worker reports to it about itself."""
