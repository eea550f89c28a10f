"""The HTTP interface: routes, limits and the page."""
