"""One detector to a file. Each is told of events by the watcher, and turns them into findings."""
