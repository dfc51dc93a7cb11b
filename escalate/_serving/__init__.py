"""The proxy and the drop-in clients, and the gateway behind both."""
