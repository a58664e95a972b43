"""The passages of public docstrings that are the same in both hosts."""

from minibatch_mcmc.baselines import methods as baselines
from minibatch_mcmc.kernels.sgmcmc import methods as sgmcmc
from minibatch_mcmc.zoo import passages as zoo

# A host adds `package`, and the examples `imports`, `regression`, `field` and `run`.
SHARED_PASSAGES = {
    **sgmcmc.PASSAGES,
    **baselines.PASSAGES,
    **zoo.PASSAGES,
    "slope": """
        >>> round(float(mcmc.get_samples()["slope"].mean()), 1)
        2.0
    """,
    "fitted": """
        $regression
        >>> kernel = $package.TunaMH(model)
        $run
    """,
    "resuming": """
        Draws and the chain's state are saved as they are made. After a crash, the same call goes on
        from the last checkpoint, and gives the draws that an unbroken run would have. A folder that
        holds another run is refused. Afterwards `mcmc` holds the draws, and `open_run` reads the folder.
    """,
    "folder_arguments": """
        mcmc: The host's `MCMC`, with one of this package's kernels. Its chains run one after another.
        folder: A new or empty one, or the one that this same call has used before.
        save_every: The most seconds of work that a crash may cost.
        args: The model's arguments.
        kwargs: The model's keyword arguments.
    """,
    "pairwise": """
        Add `weight * table[a, b]` to the log density for each pair of sites, in states `a` and `b`.

        It needs memory linear in the sites. `PoissonGibbs` reads its parts, and to other inference
        methods it is an ordinary factor.

        Args:
            name: Of the site.
            states: Whole numbers from 0, in the shape of the couplings' lattice.
            couplings: The weight of each pair.
            table: A square matrix of finite numbers, with a row and a column for each state.

        Example:
            $field
            >>> kernel = $package.PoissonGibbs(model)
            $run
            >>> tuple(mcmc.get_samples()["x"].shape)
            (400, 30)
    """,
}
