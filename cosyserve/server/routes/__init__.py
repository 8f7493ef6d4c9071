"""Our own routes. Those that follow another product's API are in `protocols`."""
