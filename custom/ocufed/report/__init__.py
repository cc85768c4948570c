"""Pages, tables and figures, made from summaries."""
