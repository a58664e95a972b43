#!/usr/bin/env bash
# Install each extra alone, from a wheel and from a git URL, and run the README's example elsewhere.
# Usage: tests/install.sh [python] [extra ...]. It installs what is committed.
set -euo pipefail
python=${1:-python3} extras=${*:2}
repository=$(cd "$(dirname "$0")/.." && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
git clone -q "$repository" clone
for extra in ${extras:-numpyro pyro}; do
  "$python" -m venv "$extra"
  pip="$extra/bin/pip -q"
  $pip wheel --no-deps -w wheels ./clone
  for source in "$(ls wheels/*.whl)[$extra]" "minibatch-mcmc[$extra] @ git+file://localhost$repository"; do
    $pip install "$source"
    "$extra/bin/python" - "$extra" <<'PYTHON'
import importlib.util, pathlib, re, sys

assert not importlib.util.find_spec("torch" if sys.argv[1] == "numpyro" else "jax")
blocks = re.findall(r"```python\n(.*?)```", pathlib.Path("clone/README.md").read_text(), re.DOTALL)
exec(next(block for block in blocks if f"from {sys.argv[1]}_ext" in block))
PYTHON
    $pip uninstall -y minibatch-mcmc
  done
done
