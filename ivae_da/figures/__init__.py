"""Arrays in; pictures and the report out."""
