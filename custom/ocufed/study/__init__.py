"""The study file: its schema, presets and the plan of phases that it implies."""
