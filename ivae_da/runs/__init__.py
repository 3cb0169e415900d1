"""The run folder, its record, and the migrations of older formats."""
