"""Code generation: a package for each family of machines."""
