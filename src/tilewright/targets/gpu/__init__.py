"""What GPU targets share: layouts, shared memory, pipelining and barriers. Nothing here names a vendor."""
