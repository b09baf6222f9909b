"""What runs in a training worker. Only this package imports TRL."""
