"""Every rule about what may happen to a job. `pipeline.decide` applies them: read that first.

modes, opt_out   whether a job is observed, advised or enforced
sizing           how low its memory is booked, or how far it is raised
exemptions       the jobs that keep their full request, and those that get no soft time limit
admission        when booking is paused: for the cluster, a partition, or after an eviction
advice           what is only said: warnings, idle CPUs, and disk
gpus             advice on GPUs, and steering to a smaller type
steering         placement by the site's own rules
refit            what is done to a job while it waits
rebooking        how low a long job is booked while it runs
"""
