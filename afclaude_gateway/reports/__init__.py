"""Usage as a table, a spreadsheet or a page, and the file that `doctor` writes for a bug report."""
