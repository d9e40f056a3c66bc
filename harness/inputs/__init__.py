"""What a kernel is tried on: the recipes, who picks them, and how they become arrays."""
