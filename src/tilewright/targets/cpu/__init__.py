"""The CPU target: tile operations become fused loops over SIMD-wide chunks."""
