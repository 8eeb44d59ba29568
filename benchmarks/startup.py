"""How long `offnorm --help` takes."""

import common

if __name__ == "__main__":
    common.show("--help", slowest_of_five_s=max(common.measure(*common.OFFNORM, "--help").seconds for _ in range(5)))
