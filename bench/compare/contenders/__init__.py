"""One module for each library. Each is imported only in a worker that runs in that library's environment."""
