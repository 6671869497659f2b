"""Rewrites that know no target."""
