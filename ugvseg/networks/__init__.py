"""Models, and the runtimes that execute them."""
