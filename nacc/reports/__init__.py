"""Reports for people: terminal tables, HTML pages, notebook renderings and drawings."""
