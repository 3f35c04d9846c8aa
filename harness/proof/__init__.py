"""`pitfalls compare` on two scripts."""
