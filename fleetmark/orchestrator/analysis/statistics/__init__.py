"""The one statistical model behind every answer to "is it slower?". docs/methods.md explains it.

    log time = case + host + device + heavy-tailed noise

`noise` learns the parts from the figures, and tests devices against them. `levels` asks about one run,
`changes` about the difference between runs, `trends` about a slope or a step, and `ratios` about whole pools.
All of them take their numbers from `thresholds`. They say what is beyond chance, and give no verdicts.

A *slowness* is the logarithm of a time, or minus that of a rate. A *gap* is a difference of two, so it is
above 0 if slower. NaN stands for a missing figure.
"""
