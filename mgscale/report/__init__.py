"""The report: one offline page with no patient name, id or path."""
