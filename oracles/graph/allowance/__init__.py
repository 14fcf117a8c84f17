"""How far a kernel that is as good as its reference may be off, element by element."""
