import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "command_line",
    [
        "plan --departed 450 --remaining 1950 --new 600",
        "churn --frame 3000 --pairs 1098,223,25,165,749,167,12,125,436",
        "count --empty 55 --single 79 --collided 122",
        "count --empty 55 --single 79 --collided 122 --method bayes",
    ],
)
def test_estimator_command_does_not_import_numba(command_line):
    command = [sys.executable, "-X", "importtime", "-m", "gen2emu.cli", *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "numpy" in process.stderr
    assert "numba" not in process.stderr


@pytest.mark.parametrize("command_name", ["train", "reproduce"])
def test_training_command_module_does_not_import_numpy(command_name):
    # The command can limit the BLAS threads only before numpy is imported.
    imports = f"import sys, gen2emu.cli.main, gen2emu.cli.commands.{command_name}"
    subprocess.run(
        [sys.executable, "-c", f"{imports}; sys.exit('numpy' in sys.modules)"], check=True
    )
