"""DF-dRVFL: benign or malignant for each mass, from deep features and a deep random vector functional link network."""
