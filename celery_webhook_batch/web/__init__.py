"""The portal: a request in, a response out, and no framework. `contrib` has the mounts."""
