"""A traced model: its sites, its layout, its arguments, and the checks of all three."""
