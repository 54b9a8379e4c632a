"""Make finet/ exactly what the notebooks export, or with --check, fail unless it is.

Only the modules that differ are touched, so a study that is running does not see the others vanish.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent


def modules(root: Path) -> dict[str, str]:
    return {
        str(path.relative_to(root)): path.read_text(encoding="utf-8")
        for path in (root / "finet").rglob("*.py")
    }


with TemporaryDirectory() as folder:
    copy = Path(folder)
    shutil.copytree(ROOT / "nbs", copy / "nbs", ignore=shutil.ignore_patterns(".*", "runs"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=copy, check=True)
    fresh, committed = modules(copy), modules(ROOT)

stale = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
if stale and "--check" in sys.argv:
    sys.exit(f"Out of step with the notebooks: {', '.join(stale)}. Run `make export`.")
for name in stale:
    if name in fresh:
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(fresh[name], encoding="utf-8")
    else:
        (ROOT / name).unlink()
    print(f"{'Exported' if name in fresh else 'Removed'} {name}")
print(f"The export is in step: {len(fresh)} modules.")
