"""What a job needs, and what may be done to it. No I/O and no clock. Each part builds on those above it.

records/, tag, events   plain values
family, scripts         which jobs are similar, and what a job's name and script show
groups                  what similar jobs did
memory, runtime, profile/   the three models
prediction              all that is expected of a job
policy/                 what may happen to it: start at policy/pipeline.py
engine/                 events in, decisions out
"""
