"""Record the code as it stands as the release. Stored results then count as this code's.

If a change alters the results of a stage, raise that stage's version first.
"""

from finet.core.edits import DIGESTS, module_digests
from finet.core.files import write_json

write_json(DIGESTS, module_digests())
print(f"Recorded the digests of {len(module_digests())} modules.")
