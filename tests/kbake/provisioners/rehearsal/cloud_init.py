"""Runs cloud-init, with the functions that would ask a metadata service replaced.

`replies.json` maps the name of each such function to what it returns.
"""

import json
from pathlib import Path
from unittest import mock

from cloudinit.cmd.main import main  # type: ignore[import-not-found]

replies = Path("/run/form/replies.json")
for function, reply in json.loads(replies.read_text() if replies.exists() else "{}").items():
    mock.patch(function, return_value=mock.MagicMock() if reply is None else reply).start()
raise SystemExit(main())
