"""Take a snapshot on every node, through the engine that the user already has."""
