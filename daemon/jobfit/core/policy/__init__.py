"""What may we do to a job? All of it is here, in the order in which a job meets it.

modes       whether it is observed, advised or enforced, and whether it is in the control group
traits      what its name and script show of it
rules       the jobs that keep their full request
limits      the per-job limits that go by the request
holds       when nothing at all is booked lower
sizing      the size of a booking; `budget` sets the price of its risk, and counts evictions
slow_start  how many unproven sizes a family may have out
shortfall   warnings, and the raising of memory, which is opt-in
time_limit  when the runtime estimate goes into time_min
idle        advice on CPUs and GPUs
steering    placement by the site's own rules
tagging     the tag that carries the decision out, and is enough to undo it
"""
