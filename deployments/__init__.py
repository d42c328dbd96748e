"""The Ray Serve application. `app.build` wires its stages."""
