"""Where rows come from: memory, disk, a stream or other processes. See docs/large-data.md."""
