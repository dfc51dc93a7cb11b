"""One routed chat endpoint, behind the proxy and the drop-in clients."""
