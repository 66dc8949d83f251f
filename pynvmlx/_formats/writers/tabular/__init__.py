"""Tables for other programs to query: all of them as Parquet, or one as CSV."""
