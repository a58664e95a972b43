"""Models beyond one plain regression. Each function takes a host and returns its model."""

import itertools


def pooled_logistic(h, groups, centred=False):
    """A logistic regression with one partially pooled effect per entry of `groups`."""

    def model(X, y, *indices):
        eta = X @ h.normal("beta", 2.5, X.shape[1])
        for (name, levels), index in zip(groups.items(), indices, strict=True):
            eta = eta + _effects(h, name, levels, centred)[index]
        with h.plate("data", len(y)):
            h.sample("y", h.dist.Bernoulli(logits=eta), obs=y)

    return model


def crossed_ratings(h, students, lecturers):
    def model(student, lecturer, y):
        mean = h.normal("mean", 5.0) + _effects(h, "student", students)[student]
        mean = mean + _effects(h, "lecturer", lecturers)[lecturer]
        noise = h.sample("noise", h.dist.HalfNormal(2.0))
        with h.plate("data", len(y)):
            h.sample("y", h.dist.Normal(mean, noise), obs=y)

    return model


def robust_delay(h):
    def model(X, y):
        beta, scale = h.normal("beta", 50.0, X.shape[1]), h.sample("scale", h.dist.HalfNormal(50.0))
        with h.plate("data", len(y)):
            h.sample("y", h.dist.StudentT(4.0, X @ beta, scale), obs=y)

    return model


def softmax_regression(h, classes):
    def model(X, y):
        weights = h.normal("weights", 2.5, X.shape[1], classes)
        with h.plate("data", len(y)):
            h.sample("y", h.dist.Categorical(logits=X @ weights), obs=y)

    return model


def horseshoe_logistic(h):
    def model(X, y):
        overall = h.sample("overall", h.dist.HalfCauchy(0.1))
        with h.plate("columns", X.shape[1]):
            local, z = h.sample("local", h.dist.HalfCauchy(1.0)), h.normal("z")
        with h.plate("data", len(y)):
            h.sample("y", h.dist.Bernoulli(logits=X @ (overall * local * z)), obs=y)

    return model


def classifier_network(h, widths):
    def model(X, y):
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            weights = h.normal(f"w{layer}", inputs**-0.5, inputs, outputs)
            X = (h.relu(X) if layer else X) @ weights + h.normal(f"b{layer}", 1.0, outputs)
        with h.plate("data", len(X)):
            h.sample("y", h.dist.Categorical(logits=X), obs=y)

    return model


def _effects(h, name, levels, centred=False):
    scale = h.sample(f"{name}_scale", h.dist.HalfNormal(1.0))
    with h.plate(f"{name}s", levels):
        return h.normal(name, scale) if centred else scale * h.normal(f"{name}_z")
