"""From a user's folders and tables to labelled rows."""
