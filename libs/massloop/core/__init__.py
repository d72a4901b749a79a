"""The pure core: no I/O, no clock, and no randomness but what derives from a run's seed.

Its modules, by what they are about. The first of each group is the one to read first.

the method    method, search, strategies/, proposals, contest, collection, promotion, cycle,
              strategy, judge_tests, studying; staged search in stages, topologies, blocks, scoring
the fold      evolve, decide, planning, attempts, control, acts, forks, ledger, mid_round,
              setting_aside
its state     state, generation, track, steps, queue, judge_record, packing, codec
ranking       ranking, strengths, pairing, belief, arithmetic
governance    mandate, classifier, changes, events, merkle, proofs
documents     documents, workflow, contract, schemas, task, records, conversation, dataset, study,
              atif, names
settings      settings, model_settings, method_settings, study_settings, presets
for users     views, status, tally, measured
"""
