"""The programs that troupe is measured against."""
