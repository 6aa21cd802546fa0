"""Drop-in replacements for the HOG of other libraries."""
