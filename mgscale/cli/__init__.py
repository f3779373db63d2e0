"""The command line. Commands import `mgscale.api` only when they run, so that --help is quick."""
