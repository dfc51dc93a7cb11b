"""AceCode, MBPP and HumanEval: programs, compared by what they do in a sandbox."""
