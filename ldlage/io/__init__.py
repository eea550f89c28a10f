"""Files by path or URL: atomic writes, versioned JSON, tables and recipes."""
