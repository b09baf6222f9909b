"""Downloads from the model hub, and the lock file that pins them."""
