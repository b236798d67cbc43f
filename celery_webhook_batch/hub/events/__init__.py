"""Published events: writing them, handing them to workers, and polling for them."""
