"""Files and lazy tables, read as pieces of Arrow columns."""
