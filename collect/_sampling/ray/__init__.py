"""Collection on Ray. Workers play episodes, and one keeper beside the store writes for them all."""
