"""Reading and writing image files, with their metadata."""
