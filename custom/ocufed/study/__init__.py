"""The study file: its schema, presets and the plan of stages that it implies."""
