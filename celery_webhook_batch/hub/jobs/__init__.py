"""Work that goes on in the background: recovering missed events, and regular maintenance."""
