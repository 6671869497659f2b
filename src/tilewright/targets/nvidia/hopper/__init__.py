"""The schedule for sm_90a: `wgmma`, the copy engine (TMA), and warps with roles."""
