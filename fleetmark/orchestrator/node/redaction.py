"""The names of NCCL's variables whose values are not recorded."""

import re

SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL", re.IGNORECASE)
