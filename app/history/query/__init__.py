"""SQL over history and files, by DuckDB."""
