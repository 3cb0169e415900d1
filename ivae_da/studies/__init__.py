"""An analysis of a run on some data: gathered, put in words, and saved."""
