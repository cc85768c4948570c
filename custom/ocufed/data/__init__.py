"""A site's images, label schemes, patient-level folds and transforms."""
