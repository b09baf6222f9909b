"""Lays a plot out at a width, as Vega-Lite. The report's page and `rolebias figure` draw the same specs.

Users' text is only ever a value in the data or a title, and never part of a field's name or an expression.
"""
