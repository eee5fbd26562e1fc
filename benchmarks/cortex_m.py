"""Counts the instructions that the exported network executes on an emulated Cortex-M."""

import subprocess
from pathlib import Path

import numpy as np
import unicorn
from unicorn import arm_const

from gen2emu.estimators import count_tags, simulate_frames
from gen2emu.estimators.frame_size import MAX_PRIOR_LOAD, compute_next_q

_CPU_MODELS = {
    "m0plus": arm_const.UC_CPU_ARM_CORTEX_M0,  # the same instruction set
    "m3": arm_const.UC_CPU_ARM_CORTEX_M3,
    "m4": arm_const.UC_CPU_ARM_CORTEX_M4,
    "m7": arm_const.UC_CPU_ARM_CORTEX_M7,
}
_ARGUMENT_REGISTERS = (arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1, arm_const.UC_ARM_REG_R2)
_LOAD_ADDRESS = 0x8000  # the linker's default
_RETURN_ADDRESS, _MEMORY_BYTES = 0x100, 0x20000
_THUMB_BIT = 1
_FRAME_COUNT = 16


def count_instructions(firmware_path: Path, core: str, frame_size: int) -> list[int]:
    """Call the ELF file's entry point, `choose_q`, on frames of 1 to 4 × `frame_size` tags.

    Return the instructions that each call executes. Its result must equal Python's.
    """
    image_path = firmware_path.with_suffix(".bin")
    subprocess.run(["arm-none-eabi-objcopy", "-O", "binary", firmware_path, image_path], check=True)
    entry_address = int.from_bytes(firmware_path.read_bytes()[24:28], "little")  # e_entry
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    cpu.ctl_set_cpu_model(_CPU_MODELS[core])
    cpu.mem_map(0, _MEMORY_BYTES)
    cpu.mem_write(_LOAD_ADDRESS, image_path.read_bytes())
    instruction_counts: list[int] = []

    def count_instruction(*_: object) -> None:
        instruction_counts[-1] += 1

    cpu.hook_add(unicorn.UC_HOOK_CODE, count_instruction)
    tag_counts = np.linspace(1, MAX_PRIOR_LOAD * frame_size, _FRAME_COUNT).astype(int)
    for frame in simulate_frames(frame_size, tag_counts, np.random.default_rng(1)).T.tolist():
        for register, value in zip(_ARGUMENT_REGISTERS, frame, strict=True):
            cpu.reg_write(register, value)
        cpu.reg_write(arm_const.UC_ARM_REG_SP, _MEMORY_BYTES)
        cpu.reg_write(arm_const.UC_ARM_REG_LR, _RETURN_ADDRESS | _THUMB_BIT)
        instruction_counts.append(0)
        cpu.emu_start(entry_address | _THUMB_BIT, _RETURN_ADDRESS)
        expected_q = compute_next_q(count_tags(*frame, method="nn"), *frame)
        assert cpu.reg_read(arm_const.UC_ARM_REG_R0) == expected_q
    return instruction_counts
