"""Background work: recovery jobs, which send missed events again, and periodic maintenance."""
