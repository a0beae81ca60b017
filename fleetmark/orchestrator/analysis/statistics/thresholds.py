"""The thresholds of the statistics, each with its reason. Sizes are logarithms of ratios of times."""

from math import expm1, log


def share(gap: float) -> float:
    """Turn a gap into the share by which the time is longer."""
    return round(expm1(gap), 9)


# How much slower matters

# Healthy devices of one model differ by less, so one device's figure of one night must be this far off.
MIN_GAP = log(1.05)
# A pool's mean or a device's trend rests on many figures. Each is measured to 1%, so less is no change.
MIN_CHANGE = log(1.015)
# Twice MIN_GAP. It is worth a look even if unproven, and a reference or a burn-in needs it to fail a device.
LARGE_GAP = log(1.10)
# Cooling or a site's power cap can cost a host 10%, which is no fault. This adds room for noise to that.
FAULT_GAP = log(1.125)
# No healthy device is this far from the leaders of its own model, nor a small pool from its last run.
GLARING_GAP = log(1.5)
# No noise costs so much: it is half the speed, less room for noise.
GROSS_GAP = log(1.8)
# Messages within this ratio of sizes load a link alike, so a fault of the link slows both.
NEAR_SIZE_RATIO = 4

# How sure a test must be

# The chance that one test of devices raises any false alarm. The promise for all is 5%.
FALSE_ALARM = 0.01
# The same for calling a whole pool slower, and faster. A missed loss costs more than a missed gain.
FALSE_LOSS = 0.015
FALSE_GAIN = 0.005
# The same for calling any one case of a pool changed, up or down.
FALSE_CASE = 0.005
# The same for one test of trends. MIN_CHANGE stops most of what passes it.
FALSE_TREND = 0.02
# A pool is a sure winner if it comes first this often. One of two equal pools then is at most 4% of the time.
SURE_WINNER = 0.98
CLEAR_WINNER = 0.995

# The noise

# Healthy hosts differ by this much, and one shifts by as much from run to run as its room warms or its
# neighbours work. It stands in for what few hosts can't show.
HOST_SPREAD = 0.02
# One GPU repeats to about this, so a smaller spread is luck.
MIN_SPREAD = 0.001
# Two values say next to nothing about their spread, and of two devices neither is the odd one.
MIN_PEERS = 3
# With fewer devices, cases or nights, a spread rests on one or two of them.
MIN_RELIABLE = 5
# The degrees of freedom of the heaviest Student's t that is taken for noise. Under 3, it has no variance.
HEAVIEST_TAIL = 3.0
# A value this many scaled MADs from the median is an outlier (Iglewicz and Hoaglin's modified z-score).
OUTLIER_MADS = 3.5
# Noise is learnt from the values within this many, so that faults don't pass for noise.
MAX_NOISE_MADS = 6.0
# A noisy figure may be off by this many times its uncertainty, since its samples all come from one minute.
DOUBT_PER_UNCERTAINTY = 3.0
# The doubt of a noisy figure with too few samples to have an uncertainty.
UNKNOWN_DOUBT = log(2)
# A pool whose shifts scatter more than this, over its cases or its nights, has really changed.
MAX_SCATTER = 0.03
# Fewer cases than this can't show that scatter.
MIN_CASES_FOR_SCATTER = 10

# Pools in which many devices are slow, or a few are fast

# This share of a pool shows what its model can do. Fewer devices may be lucky, or measured wrongly.
FAST_SHARE = 0.25
# This share of a pool is a population. Fewer slow devices are faults, each judged alone.
POPULATION_SHARE = 0.2
# Populations are this many standard deviations apart. The halves of one bell curve are about two apart.
POPULATION_SEPARATION = 5.0
# Devices that scatter more than this are not noisy, but slow by different amounts.
MAX_POPULATION_SPREAD = 0.1
# Luck does not make one device lead this share of the cases.
LEADING_SHARE_OF_CASES = 1 / 3
# The leaders of a case are MIN_PEERS devices, or this share, so that luck does not make them all fast.
LEADER_SHARE = 0.05
# A figure this far behind the leaders is worth a look. They are ahead of a healthy median by 3% or so.
TRAILING_GAP = log(1.15)
# A device with an unverified output that leads all others by this much has probably skipped the work.
MAX_LONE_LEAD = log(4)
# The same for any minority, verified or not. A PCIe link that trains down can cost a factor of 30.
MAX_LEAD = log(50)

# Pairs of nodes or of GPUs. These are ratios of times.

# A group is slow from here on. It is wider than for single devices, as routes differ too.
SLOW_GROUP_RATIO = 1.15
# A time is proof only this far over that bar, so that a node right at the bar fails nothing.
PROOF_MARGIN = 1.05
# It must also be this unlikely for a healthy pair, by a t test on the fast pairs.
PROOF_CHANCE = 0.005
# This is proof, however few or scattered the fast pairs are.
GLARING_RATIO = 1.75
# Pairs between racks share uplinks, so one may take this much longer than any that was seen.
UPLINK_RATIO = 1.5
# Of so many pairs between two racks, one that takes this much longer than most has a fault on its route.
MIN_ROUTES = 5
SLOW_ROUTE_RATIO = 2
# Good partners that a node must be slow with to fail. With one, it could be the link.
MIN_PARTNERS = 2
# The same, in a pool that has so many: a few slow links at one node should not fail it.
WANTED_PARTNERS = 4
# Each fast pair speaks for the node, and takes this many more slow ones to outweigh.
SLOW_PAIRS_PER_FAST = 3
# So many slow pairs within a rack, and such a share of all such pairs, are congestion and not faults.
MIN_UNEVEN_LINKS = 3
MIN_UNEVEN_SHARE = 0.12

# A reference run. These are shares of its speed.

# A reference that varies widely raises the loss that counts, but only this far: a good run varies less.
MAX_REFERENCE_SPREAD = 0.20
# Other software moves a case by 20%, so only a loss beyond this is the hardware's.
MAX_SOFTWARE_LOSS = 0.25
# No tuning doubles the speed of the same work on the same model.
MAX_SPEEDUP = 2.0

# A burn-in. These are shares of a device's initial speed.

# Keeping less than this is worth a look even if the peers do the same, as a whole room may be too warm.
MIN_SUSTAINED_RATIO = 0.85
# How far the slowest stretch must be under the pool's. It is short, and so noisy.
MIN_DIP = 0.2

# Collectives against their links. Rates are in GB/s, and shares are of a rate.

# nccl-tests' default size. A smaller message mostly times latency.
LARGE_MESSAGE = 32 << 20
# What each rank adds to a collective's time. It is EFA's latency, and several times InfiniBand's.
HOP_SECONDS = 20e-6
# Healthy clusters reach 60% to 95% of their ports' rate. NVLink holds an H800 to about half.
PORT_WARNING_SHARE = 0.4
# That leaves room for a container that was given a quarter of the ports that it sees.
PORT_FAILING_SHARE = 0.15
# Uplinks between racks are built to carry as little as a quarter of what the nodes can send.
MAX_OVERSUBSCRIPTION = 4
# NCCL sends to one peer on few channels, which fill only this share of a port above MAX_SEND_GIGABITS.
SEND_SHARE = 0.5
MAX_SEND_GIGABITS = 100
# A ring of eight cards without peer access reaches about this share of one PCIe link.
PCIE_RING_SHARE = 0.3
# With NCCL's default of one socket, TCP reaches little more than this on any link.
MIN_TCP_RATE = 1.0
# Half of 1 Gb/s Ethernet, the slowest network that joins GPU nodes.
MIN_NETWORK_RATE = 0.0625
# Under half of one lane of PCIe 1.0. GPUs on an NVLink board give ten times as much even with NVLink off.
MIN_NODE_RATE = 0.1
MIN_BOARD_RATE = 1.0
# A card whose PCIe link is known to be very slow is held to this share of it instead.
MIN_PCIE_SHARE = 0.2

# Trends

# The newest nights give the noise. They are also tested alone, so that an old fault hides no new one.
RECENT_NIGHTS = 30
# One night counts for this many standard deviations at most, so that a heavy tail can't pass for a trend.
MAX_NIGHT_SCORE = 3.0
# A step of a pool's median is this many standard errors. It is sought on every night, in every case.
POOL_STEP_SCORE = 6.0
# Once one case shows the step, less is asked of the others on that night.
SAME_STEP_SCORE = 2.0
# The nights on each side of that step: few for a sharp one, and then more for a faint one.
POOL_STEP_NIGHTS = (3, 10)
# The nights around one night's jump must show this share of it, since each night gives chance a try.
LASTING_SHARE = 2 / 3
# Fewer nights than this can't show whether noise lingers from one to the next.
MIN_NIGHTS_FOR_LINGERING = 12
