"""`pitfalls export`: a case as one script that needs no part of this project."""
