"""A file for each model, with its defaults, its refusals and its builder. `settings.models` lists them."""
