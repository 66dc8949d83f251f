"""Find a job's steps, and tell the steady ones from the rest. docs/steps.md gives the rules.

launches   the columns of a batch that matter here, in the order of launch
markers    where one step ends and the next begins: by a range, the optimizer or a period
choice     which of those markers a process has
totals     the sums of each step
kinds      which steps are steady, and what differed in the others
judged     the part of a process that findings and diffs cover
finder     feeds the batches of each process through all that
steady     cuts batches down to the steady steps
"""
