"""The routes, with a module for each product's. Each module's `register` adds its own."""
