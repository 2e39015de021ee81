"""Opening the edges' shipments: repeats, parts, wrong clocks and the ledger."""
