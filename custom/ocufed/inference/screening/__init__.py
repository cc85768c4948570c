"""One decision for each patient. `roster` says who is owed one, and `decisions` what each has earned."""
