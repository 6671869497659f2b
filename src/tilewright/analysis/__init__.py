"""Facts about tile IR that passes and targets rely on."""
