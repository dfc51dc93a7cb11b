"""Who answers a step: the decision, the budget and the wrapper."""
