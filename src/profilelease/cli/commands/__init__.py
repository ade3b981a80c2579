"""Each module here adds its commands to the group. All import late, so that `--help` and completion are quick."""
