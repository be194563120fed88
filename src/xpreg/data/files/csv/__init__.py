"""CSV files: find the header, cut the rest into blocks of rows, and let PyArrow parse those."""
