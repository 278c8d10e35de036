"""What compare.py is made of: tables, timing, and one module for each family of operators."""
