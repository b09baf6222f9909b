"""Chat templates and tokens. Every engine gets its ids from here."""
