"""From labelled states to a calibrated router."""
