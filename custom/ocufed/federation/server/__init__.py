"""A job's workflows and components at the server. Jobs and kits name these classes by their paths."""
