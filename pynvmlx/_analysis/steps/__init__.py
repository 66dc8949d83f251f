"""Find a job's steps, and tell the steady ones from the rest. docs/steps.md gives the rules.

launches   the columns of a batch that matter here, in the order of launch
edges      where one step ends and the next begins: by a range, the optimizer or a period
totals     the sums of each step
kinds      which steps are steady, and what differed in the others
finder     feeds the batches of each process through all that
steady     cuts batches down to the steady steps
"""
