"""A job's Learner and its executor at a site. Jobs and kits name these classes by their paths."""
