"""Record what each case was seen to depend on, and choose the cases that a change can affect.

recorder    in a worker: what a case read, which code it ran, and what it opened or changed
snapshot    once the country has loaded: a digest of everything that a case could depend on
record      both of those, stored
changes     the rules that compare two snapshots. A change that none claims selects everything.
selector    the choice of cases, and the record for the next choice
"""
