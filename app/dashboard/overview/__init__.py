"""The pipeline as a whole: its shape, its health, its workers, its fleet and its ledger."""
