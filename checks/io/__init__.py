"""Numbers and arrays, to and from text and files."""
