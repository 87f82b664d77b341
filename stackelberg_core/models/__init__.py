"""Language models behind one protocol, and the gateway that caches, retries and bills their calls."""
