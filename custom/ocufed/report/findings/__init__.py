"""What the report of several findings adds: their table, their one decision, and what each site gained."""
