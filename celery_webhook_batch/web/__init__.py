"""The portal and the API: a request in, a response out. `contrib` has each framework's mount."""
