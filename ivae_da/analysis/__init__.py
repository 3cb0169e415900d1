"""What to make of the latents: kinds, contrasts, outliers and maps. Arrays in, records out."""
