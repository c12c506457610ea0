"""The default enhancer: a coupled model, with stages before it (bands, lip reading) and after it (the refiner)."""
