"""The three advection operators, and the choice among them."""
