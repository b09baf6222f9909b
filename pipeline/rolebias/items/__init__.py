"""Users' files of items, requests and trials."""
