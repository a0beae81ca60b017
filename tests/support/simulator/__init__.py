"""Simulates a month in the life of a fleet, and scores `check` against the truth. No figure is measured.

| File | Job |
|---|---|
| `world` | The hidden truth: racks, hosts, cards, faults, and how they change a case's time |
| `events` | Draws a seed's fleet, and what happens to it |
| `actors` | Answers the real scheduler from the truth |
| `commands` | Reads a printed `fleetmark run` command |
| `cluster` | Carries out such a command with the real planner, scheduler and store |
| `advice` | Reads the result of `check` |
| `operator` | Drains and repairs hosts as `check` advises, and runs the printed re-tests |
| `scoring` | Compares what `check` said with the truth |
| `story` | Plays one seed from its first night to its sign-off |
| `shortcuts` | Saves time without changing a result |

`python -m tests.support.simulator SEED [FOLDER]` replays one story.
"""
