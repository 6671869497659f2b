"""Tools that find faults: the reference interpreter, the sanitizer, and the page that explains a compilation."""
