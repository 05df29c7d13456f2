"""`top`: the live view for a terminal. Import it late: Textual is slow to load."""
