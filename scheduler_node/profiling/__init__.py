"""`ugvseg profile`: the search for the curve."""
