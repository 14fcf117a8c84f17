"""Text, tables and help, laid out for a width."""
