"""Label graphs, confusion networks and frame graphs, with what builds, changes and stores them."""
