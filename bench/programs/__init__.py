"""Scripts that run in processes of their own. They import nothing from `bench`."""
