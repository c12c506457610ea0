"""What users do with models and recordings. Each command is a thin layer over one call here."""
