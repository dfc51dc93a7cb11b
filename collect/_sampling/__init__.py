"""Playing episodes and buying their replies: labels, DAgger and Ray."""
