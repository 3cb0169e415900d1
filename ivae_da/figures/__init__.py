"""Drawing. These modules turn arrays and tables into figures, and know nothing of models or runs."""
