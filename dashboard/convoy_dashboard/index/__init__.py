"""Tables that make pages quick. They follow the runs' folders and the data roots, and can be thrown away."""
