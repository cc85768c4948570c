"""Withdrawing a patient: from a site folder, its partitions, and what studies have left at the hospital."""
