"""Array plumbing that every layer uses: chunks, threads and alias tables."""
