"""From bytes to pixels, and from silhouettes to a gait energy image."""
