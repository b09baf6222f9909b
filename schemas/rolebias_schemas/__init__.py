"""Arrow schemas of every table, and the typed sweep file."""
