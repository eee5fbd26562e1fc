"""Compare two agents in the Gymnasium environment. It needs the extra `gym`."""

import gymnasium
import numpy as np

environment = gymnasium.make(
    "gen2emu.scenarios.environment:gen2emu/QSelection-v0", tag_count=(50, 500), step_unit="frame"
)

for tags_per_collision in (1.0, 2.39):
    total_reward = read_count = 0
    for seed in range(20):
        observation, info = environment.reset(seed=seed)
        action, has_ended = 4, False
        while not has_ended:
            observation, reward, terminated, truncated, info = environment.step(action)
            total_reward, read_count = total_reward + reward, read_count + info["read_count"]
            collided_count, has_ended = observation[5], terminated or truncated
            backlog = tags_per_collision * collided_count + min(collided_count, 2)
            action = min(round(np.log2(max(backlog, 1))), 15)
    print(f"{tags_per_collision} tags per collision: {-total_reward / read_count:.3f} ms per tag")
