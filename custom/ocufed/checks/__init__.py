"""Every check that is made before training: of the study, of each site's data, and of the machine.

A check returns problems, each with its remedy, and raises none, so that the user sees all of them at once.
"""
