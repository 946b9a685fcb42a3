"""scikit-learn faces over the workflow and the methods."""
