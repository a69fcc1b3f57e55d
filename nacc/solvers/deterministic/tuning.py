"""The constants that steer the descents. They decide how fast an answer comes, never its proof."""

# A dense metric is always worth its cost up to this dimension.
SMALL = 300
MOST_STAGES, MOST_POLISHES = 40, 5
# Gains are judged over at least this many steps.
WINDOW = 20
# Steps of up to this much work are cheap enough to wait for a box's faces to settle.
CHEAP_STEP = 1e6
# From about this much work in a call, calls are saved at the price of the last digits.
COSTLY_CALL = 2e7

# A step must gain this share of delta times epsilon, relative to f, or else the second share.
GAIN_SHARE, LARGEST_RELATIVE_GAIN = 1e-2, 1e-6
# Where f nears 0, this share of its fall so far stands in for its size.
FALL_SHARE = 1e-3
# A whole descent is worth repeating if it gains as much as this many steps must.
SIGNIFICANT_STEPS = 1e4
# L-BFGS keeps a pair for each hundred operations that a call spends on a variable, within limits.
WORK_A_PAIR, FEWEST_PAIRS, MOST_PAIRS = 100, 10, 30
# What a step costs for each variable and pair, and a dense one for each pair of variables.
LIMITED_STEP_WORK, DENSE_STEP_WORK = 8, 3
# A dense metric needs about a step for each variable. L-BFGS may first spend this share of that.
LIMITED_SHARE = 0.2

# First steps, relative to x. A longer one can switch a network's units off for good, but a small
# problem's polish can afford to look far.
FIRST_STEP, BOLD_STEP = 1e-2, 10
# The opening descent ends once this many steps add less than this share to its gain.
OPENING_WINDOW, OPENING_GAIN = 10, 0.5
# The first width changes f by this share: much on a fresh start, and little near an answer.
FRESH_BLUR, NEAR_BLUR = 0.1, 1e-4
# It is found by bisection among these powers of ten, to within a factor of two.
WIDTH_EXPONENTS, WIDTH_BISECTIONS = (-40.0, 24.0), 8
# The width shrinks gently after a stage that took work, and fast after one that did not.
GENTLE_SHRINK, FAST_SHRINK = 5, 25
# A stage has gone astray if f rises by this many times its scale, and the path has ended if the
# variants differ by less than this many steps gain, or x moves by this share of itself.
ASTRAY, CLOSE_STEPS, STILL = 10, 10, 1e-12
# A stage minimises to a share of its width's error: from the least for cheap steps, in proportion
# to their work, up to the most. Each effort divides that by the last number.
LEAST_ERROR_SHARE, ERROR_SHARE_A_WORK, MOST_ERROR_SHARE, EFFORT_FACTOR = 1e-6, 1e-11, 1e-3, 30
# The same for the least gain of a stage's steps, as a share of what any step must gain.
LEAST_FLOOR, MOST_FLOOR_ROOT = 1e-3, 2.0
# BFGS shrinks a direction in one step, but takes many to stretch one, so it starts too long.
SMALL_STRETCH, LARGE_STRETCH = 1e7, 10
# The polish starts this far, relatively, off the kinks that a descent has settled on.
POLISH_JITTER = 1e-10
# It waits so many steps for each variable, up to the second number, before it gives up.
PATIENCE_A_VARIABLE, MOST_PATIENCE = 5, 120
# A variable is rescaled once its slope is this many times below the largest, by at most the second.
TOLERATED_RATIO, LARGEST_RESCALING = 30, 1e14
# Typical slopes are the largest at so many points, this far from x relatively.
SLOPE_PROBES, PROBE_DISTANCE = 6, 0.1
SHORTEST_GRADIENT = 1e-150  # Its reciprocal can still be squared.
