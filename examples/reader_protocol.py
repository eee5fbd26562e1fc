"""A reader protocol: framed ALOHA that remembers the tag count of the previous round."""

from gen2emu.protocols import ProtocolReader, ReaderProtocol, register_plugin
from gen2emu.scenarios import load, run


class RememberingAloha(ReaderProtocol):
    def __init__(self, tags_per_collision: float = 2.39) -> None:
        self.tags_per_collision = tags_per_collision
        self.previous_count = 16  # the instance lasts for the whole run

    def run(self, reader: ProtocolReader) -> None:
        query = reader.select_tags()
        backlog, frame_count = self.previous_count, 0
        while backlog:
            q = min(int(0.72 * backlog).bit_length(), 15)
            frame = reader.read_frame("Query", 2**q, q=q, **query)
            backlog, frame_count = self.tags_per_collision * frame.collided, frame_count + 1
        self.previous_count = max(reader.read_count, 1)
        reader.report["frames"] = frame_count


register_plugin("protocol", "remembering", RememberingAloha)

for name in ("remembering", "edfsa", "aloha"):
    settings = {"reader.protocol": name, "rounds": 2, "churn.estimators": []}
    last_round = run(load("warehouse", settings)).rounds[-1]
    inventory = last_round["inventory"]
    print(
        f"{name}: {inventory['identified']:,} tags in {last_round['slots']:,} slots, "
        f"99% of them within {inventory['delay_p99_us'] / 1e6:.2f} s",
        last_round.get("protocol", ""),
    )
