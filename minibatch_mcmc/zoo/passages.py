"""The passages that the zoo's docstrings share."""

PASSAGES = {
    "called_as": """
        It is a plain model of its host, called as `model(X, y=None)`, whose observed site is `y`. It
        runs under this package's kernels, and under the host's NUTS, SVI and `Predictive`.
    """,
    "network_arguments": """
        hidden: The widths of the MLP's hidden layers.
        activation: The MLP's: "relu" or "tanh".
        network: In place of the MLP, a `ResNet` or a module of your own. The module is not changed.
        last_layer: Sample only the last layer of your module, and keep its other weights.
        prior: Of the weights: "normal", "laplace", "student-t", or "learned", which is normal times
            a LogNormal(0, 1) factor for each layer.
        prior_scale: A weight's standard deviation is this times √(2 / fan-in), and a bias's is this.
    """,
    "process_arguments": """
        kernel: "rbf", "matern12", "matern32" or "matern52". `GP` also takes "periodic".
        likelihood: "normal", "bernoulli" or "poisson". The last two add an intercept.
        length_scale: A prior or fixed numbers, one for each input, in standard units. By default it is
            LogNormal(log(0.7 √inputs), 1).
        amplitude: A prior or a fixed number, in standard units. By default it is LogNormal(0, 1).
    """,
    "unit_arguments": """
        noise: A prior or a fixed number, in standard units. By default it is LogNormal(-1.5, 1.5).
        standardise: True scales `X`, and a real `y`, by the training data. False scales nothing. A
            pair `(X, y)` gives the data to take the units from. Predictions are in your own units.
    """,
    "curve": """
        $regression
        >>> data = data[0][:500, None], data[1][:500]
    """,
    "curve_fitted": """
        $run
        >>> $package.predict(mcmc, data[0]).scores(data[1])["rmse"] < 1.2
        True
    """,
    "field_sampled": """
        >>> kernel, data = $package.PoissonGibbs(model), ()
        $run
    """,
}
