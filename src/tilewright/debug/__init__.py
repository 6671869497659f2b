"""Tools that find faults: the reference interpreter and the differential fuzzer."""
