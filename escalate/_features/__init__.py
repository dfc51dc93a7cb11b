"""What the router reads: hidden states, confidence, and cues in the text."""
