"""How accurate a model is, and whether its intervals hold."""
