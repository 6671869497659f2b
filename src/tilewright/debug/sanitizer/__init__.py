"""The sanitizer: checks, written in tile IR, of every access and integer division. It serves every target."""
