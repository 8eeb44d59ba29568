"""A systemd unit that starts a station at boot."""

import getpass
import sys

from ...base import files

_UNIT = """\
[Unit]
Description=offnorm station
After=network-online.target remote-fs.target
Wants=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart={command}
User={user}
# For OFFNORM_TOKEN, OFFNORM_MQTT_PASSWORD and GENICAM_GENTL64_PATH, if you need them.
EnvironmentFile=-/etc/offnorm-station.env
Restart=always
RestartSec=2
# For Modbus's own port, 502.
AmbientCapabilities=CAP_NET_BIND_SERVICE

[Install]
WantedBy=multi-user.target
"""


def text(file: str) -> str:
    """It runs this Python, as this user."""
    package = __name__.removesuffix(".station.unit")
    arguments = (word.replace("$", "$$") for word in ("-m", package, "station", files.absolute(file)))
    return _UNIT.format(command=" ".join(map(_quoted, [sys.executable, *arguments])), user=getpass.getuser())


def _quoted(word: str) -> str:
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
        word = word.replace(plain, escaped)
    return f'"{word}"'
