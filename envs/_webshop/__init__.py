"""WebShop: one adapter over an embedded engine, AgentGym's server and the original."""
